#include "perf/perf_fields.h"

// Newer than some systems' headers.
enum {
	FORMAT_LOST = 1 << 4,
	BRANCH_HW_INDEX = 1 << 17,
	BRANCH_COUNTERS = 1 << 19,
};

static size_t words(uint64_t fields)
{
	return __builtin_popcountll(fields) * sizeof(uint64_t);
}

static uint64_t field(struct cursor *c, uint64_t present)
{
	return present ? cursor_u64(c) : 0;
}

static struct cursor array(struct cursor *c, uint64_t count, size_t item_size)
{
	return cursor_slice(c, count > c->size ? SIZE_MAX : count * item_size);
}

static const struct perf_file_event *event_by_id_at(const struct perf_file *file, struct cursor c,
						    size_t offset)
{
	cursor_seek(&c, offset);
	return perf_file_event(file, cursor_u64(&c));
}

static void read_thread(struct cursor *c, uint64_t type, struct perf_fields *sample)
{
	sample->pid = type & PERF_SAMPLE_TID ? (int32_t)cursor_u32(c) : -1;
	sample->tid = type & PERF_SAMPLE_TID ? (int32_t)cursor_u32(c) : -1;
	sample->time_ns = field(c, type & PERF_SAMPLE_TIME);
}

static void read_cpu(struct cursor *c, uint64_t type, struct perf_fields *sample)
{
	cursor_bytes(c, words(type & (PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID)));
	sample->cpu = type & PERF_SAMPLE_CPU ? (int32_t)cursor_u64(c) : -1;
}

static void skip_counts(struct cursor *c, uint64_t format)
{
	uint64_t count = format & PERF_FORMAT_GROUP ? cursor_u64(c) : 1;
	cursor_bytes(c, words(format &
			      (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING)));
	array(c, count, sizeof(uint64_t) + words(format & (PERF_FORMAT_ID | FORMAT_LOST)));
}

static void read_stacks(struct cursor *c, const struct perf_event_attr *attr,
			struct perf_fields *sample)
{
	uint64_t type = attr->sample_type;
	sample->chain = array(c, field(c, type & PERF_SAMPLE_CALLCHAIN), sizeof(uint64_t));
	if (type & PERF_SAMPLE_RAW)
		cursor_bytes(c, cursor_u32(c));
	if (type & PERF_SAMPLE_BRANCH_STACK) {
		uint64_t count = cursor_u64(c);
		field(c, attr->branch_sample_type & BRANCH_HW_INDEX);
		sample->branches = array(c, count, sizeof(struct perf_branch_entry));
		array(c, attr->branch_sample_type & BRANCH_COUNTERS ? count : 0, sizeof(uint64_t));
	}
	uint64_t abi = field(c, type & PERF_SAMPLE_REGS_USER);
	struct cursor registers = cursor_slice(c, abi ? words(attr->sample_regs_user) : 0);
	if (abi == PERF_SAMPLE_REGS_ABI_64)
		sample->registers = registers;
	struct cursor stack = cursor_slice(c, field(c, type & PERF_SAMPLE_STACK_USER));
	uint64_t filled = field(c, stack.size);
	sample->stack = cursor_slice(&stack, MIN(filled, stack.size));
}

bool perf_fields_of_sample(const struct perf_file *file, const struct perf_file_record *record,
			   struct perf_fields *sample)
{
	struct cursor c = record->body;
	// perf sees to it that the id has one place in the records of all events.
	*sample = (struct perf_fields){ .event = perf_file_event(file, 0) };
	uint64_t type = sample->event->attr.sample_type;
	if (type & PERF_SAMPLE_IDENTIFIER)
		sample->event = event_by_id_at(file, c, 0);
	else if (type & PERF_SAMPLE_ID)
		sample->event = event_by_id_at(file, c,
					       words(type & (PERF_SAMPLE_IP | PERF_SAMPLE_TID |
							     PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR)));
	const struct perf_event_attr *attr = &sample->event->attr;
	type = attr->sample_type;
	field(&c, type & PERF_SAMPLE_IDENTIFIER);
	sample->ip = field(&c, type & PERF_SAMPLE_IP);
	read_thread(&c, type, sample);
	field(&c, type & PERF_SAMPLE_ADDR);
	read_cpu(&c, type, sample);
	sample->period = field(&c, type & PERF_SAMPLE_PERIOD) ?:
				 attr->freq		      ? 0 :
								attr->sample_period;
	if (type & PERF_SAMPLE_READ)
		skip_counts(&c, attr->read_format);
	read_stacks(&c, attr, sample);
	return !c.overrun;
}

struct perf_fields perf_fields_of_other(const struct perf_file *file,
					const struct perf_file_record *record)
{
	struct cursor c = record->body;
	struct perf_fields sample = { .event = perf_file_event(file, 0) };
	uint64_t type = sample.event->attr.sample_type;
	uint64_t after_id = PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU;
	if (type & PERF_SAMPLE_IDENTIFIER)
		sample.event = event_by_id_at(file, c, c.size - sizeof(uint64_t));
	else if (type & PERF_SAMPLE_ID)
		sample.event =
			event_by_id_at(file, c, c.size - words(type & (PERF_SAMPLE_ID | after_id)));
	type = sample.event->attr.sample_id_all ? sample.event->attr.sample_type : 0;
	cursor_seek(&c, c.size - words(type & (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID |
					       after_id | PERF_SAMPLE_IDENTIFIER)));
	read_thread(&c, type, &sample);
	read_cpu(&c, type, &sample);
	return sample;
}
