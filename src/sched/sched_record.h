// The scheduler's tracepoints, read by their formats into one shape for all kernels.
#pragma once

#include "sched/event_format.h"
#include "trace/event.h"

enum {
	USUAL_NAME_BYTES = 16,
	NORMAL_PRIORITY = 120, // For a record that gives none.
};

enum record_kind {
	RECORD_OTHER, // Not the scheduler's.
	RECORD_SWITCH,
	RECORD_WAKING, // A wakeup begins. Unlike its end, that is always in the waker's context.
	RECORD_WAKEUP,
	RECORD_WAKEUP_NEW,
	RECORD_MIGRATION,
};

struct sched_record {
	uint8_t kind;
	uint8_t state; // A switch's: enum thread_state.
	uint16_t from_cpu, to_cpu; // Of a migration; a wakeup has only `to_cpu`.
	int16_t priority, next_priority;
	int32_t tid; // Who leaves, is woken or moves. 0 is the idle task.
	int32_t other_tid; // Who comes in, or the waker: 0 in an interrupt.
	struct record_text name, next_name;
};

// Where one event's format keeps those.
struct record_layout {
	uint8_t kind;
	// Names of 16 bytes in place, and numbers of 4 or more, as nearly all kernels have them.
	bool is_usual;
	size_t least_size;
	struct format_field current, context;
	struct format_field tid, name, priority, state;
	struct format_field next_tid, next_name, next_priority;
	struct format_field from_cpu, to_cpu;
	// The bits of prev_state that mean each state. They differ between kernels.
	uint64_t state_bits[STATE_DEAD + 1];
	uint64_t idle_bits, asleep_bits;
};

// Fails with ERROR_DAMAGED if a scheduler event lacks a field that it needs.
bool record_layout_init(struct record_layout *layout, const struct event_format *format,
			GError **error);
// That of a switch as kernels have reported it since 4.14.
void record_layout_init_states(struct record_layout *layout);

static inline enum thread_state record_layout_state(const struct record_layout *layout,
						    uint64_t bits)
{
	if (!(bits & layout->asleep_bits))
		return STATE_RUNNABLE; // Whichever bit marks preemption, it has no letter.
	if (bits & layout->state_bits[STATE_DEAD])
		return STATE_DEAD;
	if (bits & layout->state_bits[STATE_STOPPED])
		return STATE_STOPPED;
	if ((bits & layout->state_bits[STATE_UNINTERRUPTIBLE]) && !(bits & layout->idle_bits))
		return STATE_UNINTERRUPTIBLE;
	return STATE_SLEEPING;
}

enum {
	CONTEXT_INTERRUPT = 0x08 | 0x10 // In common_flags: a hard one, and a soft one.
};

static inline int32_t record_number(const struct format_field *field, const uint8_t *data,
				    bool is_usual)
{
	if (!is_usual)
		return format_field_number(field, data);
	int32_t number;
	memcpy(&number, data + field->offset, sizeof(number));
	return number;
}

static inline struct record_text record_name(const struct format_field *field, const uint8_t *data,
					     size_t size, bool is_usual)
{
	if (!is_usual)
		return format_field_text(field, data, size);
	return (struct record_text){ (const char *)data + field->offset, USUAL_NAME_BYTES };
}

// The record has at least `least_size` bytes, and the names point into it. `is_usual` may be true
// only if the layout's is; as a constant, it leaves just a load for each field.
__attribute__((always_inline)) static inline struct sched_record
sched_record_parse(const struct record_layout *layout, const uint8_t *data, size_t size,
		   bool is_usual)
{
	struct sched_record record = {
		.kind = layout->kind,
		.tid = record_number(&layout->tid, data, is_usual),
		.name = record_name(&layout->name, data, size, is_usual),
		.priority = record_number(&layout->priority, data, is_usual),
	};
	if (layout->kind == RECORD_SWITCH) {
		record.state = record_layout_state(
			layout, (uint32_t)record_number(&layout->state, data, is_usual));
		record.other_tid = record_number(&layout->next_tid, data, is_usual);
		record.next_name = record_name(&layout->next_name, data, size, is_usual);
		record.next_priority = record_number(&layout->next_priority, data, is_usual);
		return record;
	}
	uint8_t context = is_usual ? data[layout->context.offset] :
				     format_field_number(&layout->context, data);
	if (!(context & CONTEXT_INTERRUPT))
		record.other_tid = record_number(&layout->current, data, is_usual);
	record.to_cpu = MIN((uint32_t)record_number(&layout->to_cpu, data, is_usual), NO_CPU);
	if (layout->kind == RECORD_MIGRATION)
		record.from_cpu =
			MIN((uint32_t)record_number(&layout->from_cpu, data, is_usual), NO_CPU);
	return record;
}
