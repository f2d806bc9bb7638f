// What the states source saves in a snapshot's folder.
//
// `states.records` is an array of struct state_record in time order. `states.json` has
//   version, partial
//   from_ns, to_ns	the time that the records cover
//   overwritten	whether they begin later than was asked for lack of room
//   tasks		[key, pid, tid, name, traced, state at from_ns, CPU at from_ns, whether
//			the name is known to be the latest]
//   throttles		[pid, from_ns, to_ns]
#pragma once

#include <stdint.h>

#define STATE_RECORDS_NAME "states.records"
#define STATE_INDEX_NAME "states.json"

enum {
	STATE_LOG_VERSION = 1
};

enum task_column {
	TASK_KEY,
	TASK_PID,
	TASK_TID,
	TASK_NAME,
	TASK_TRACED,
	TASK_STATE,
	TASK_CPU,
	TASK_NAME_IS_LATEST,
};

enum state_record_kind {
	LOGGED_SWITCH,
	LOGGED_WAKEUP,
	LOGGED_BIRTH,
	LOGGED_MIGRATION,
	LOGGED_LOSS,
};

// The fields mean what those of struct event do. Tasks go by their key, and 0 is none.
struct state_record {
	uint64_t time_ns;
	union {
		struct {
			int32_t task, other;
		};
		uint64_t lost_until_ns;
	};
	uint16_t cpu, other_cpu;
	union {
		struct {
			int16_t priority, next_priority;
		};
		uint32_t lost;
	};
	uint8_t kind, state;
	// What the task that comes in, is woken or moves was doing before. It tells the states at
	// any point of the history.
	uint8_t earlier_state, reserved;
	uint16_t earlier_cpu, more_reserved;
};

_Static_assert(sizeof(struct state_record) == 32, "the layout is a lasting contract");
