// What the parts of the scheduler report share.
#pragma once

#include "analysis/rows.h"
#include "trace/trace.h"

struct sched_range {
	uint64_t from_ns, to_ns;
};

static inline bool sched_range_has(struct sched_range range, uint64_t time_ns)
{
	return time_ns >= range.from_ns && time_ns <= range.to_ns;
}

// `from_ns` is not after `to_ns`.
static inline uint64_t sched_range_overlap(struct sched_range range, uint64_t from_ns,
					   uint64_t to_ns)
{
	return MIN(MAX(to_ns, range.from_ns), range.to_ns) -
	       MIN(MAX(from_ns, range.from_ns), range.to_ns);
}

// {pid, tid, name}, or null for NO_THREAD.
json_t *sched_row_of_thread(const struct trace *trace, uint32_t thread);
