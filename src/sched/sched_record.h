// The scheduler's tracepoints, read by their formats into one shape for all kernels.
#pragma once

#include "sched/event_format.h"
#include "trace/event.h"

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
	CONTEXT_HARD_INTERRUPT = 0x08, // Bits of common_flags.
	CONTEXT_SOFT_INTERRUPT = 0x10,
};

static inline uint16_t record_cpu(const struct format_field *field, const uint8_t *data)
{
	return MIN((uint64_t)format_field_number(field, data), NO_CPU);
}

// False if the record is too short. The names point into `data`.
static inline bool sched_record_parse(const struct record_layout *layout, const uint8_t *data,
				      size_t size, struct sched_record *record)
{
	if (G_UNLIKELY(size < layout->least_size))
		return false;
	record->kind = layout->kind;
	record->tid = format_field_number(&layout->tid, data);
	record->name = format_field_text(&layout->name, data, size);
	record->priority = format_field_number(&layout->priority, data);
	if (layout->kind == RECORD_SWITCH) {
		record->state =
			record_layout_state(layout, format_field_number(&layout->state, data));
		record->other_tid = format_field_number(&layout->next_tid, data);
		record->next_name = format_field_text(&layout->next_name, data, size);
		record->next_priority = format_field_number(&layout->next_priority, data);
		return true;
	}
	bool interrupt = format_field_number(&layout->context, data) &
			 (CONTEXT_HARD_INTERRUPT | CONTEXT_SOFT_INTERRUPT);
	record->other_tid = interrupt ? 0 : format_field_number(&layout->current, data);
	record->to_cpu = record_cpu(&layout->to_cpu, data);
	if (layout->kind == RECORD_MIGRATION)
		record->from_cpu = record_cpu(&layout->from_cpu, data);
	return true;
}
