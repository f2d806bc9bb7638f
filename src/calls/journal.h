// The file, or stream, in which the calls source saves rings: all that decoding needs, names too.
//
// It is JOURNAL_MAGIC, then records: a struct journal_header and a payload, padded to 8 bytes.
// A reader skips types that it does not know. JOURNAL_LANE says whose the following records are.
#pragma once

#include "calls/ring.h"

#define JOURNAL_FILE "calls"
#define JOURNAL_MAGIC "rvcalls1" // The digit is the version.

enum {
	JOURNAL_MOST_FRAMES = 1 << 20,
	JOURNAL_LARGEST_PAYLOAD = 16 << 20,
};

enum journal_type {
	JOURNAL_CLOCK = 1, // Two struct clock_pair, around the times that follow.
	JOURNAL_FUNCTION = 2, // struct journal_function, then name, symbol, module and file.
	JOURNAL_LANE = 3, // struct journal_lane
	JOURNAL_START = 4, // struct journal_start, then struct journal_frame, outermost first.
	JOURNAL_SLOTS = 5, // struct ring_slot, following on from the start or the last ones.
	JOURNAL_STOPS = 6, // struct journal_stop
	JOURNAL_END = 7, // The ticks up to which the lane is known.
	JOURNAL_ROUND = 8, // The ticks up to which every lane is known.
	JOURNAL_NOTES = 9, // A JSON object. The last record of a whole journal.
	JOURNAL_ALONE =
		10, // Up to the next JOURNAL_LANE, no other lane has earlier events to come.
	JOURNAL_DROPS = 11, // struct journal_drop, of the lanes up to the next such record.
};

struct journal_header {
	uint32_t type;
	uint32_t size; // Without the header and the padding.
};

struct journal_function {
	uint32_t id, line;
};

// A thread's life with one program. A later one of the same thread has a higher serial.
struct journal_lane {
	uint32_t serial;
	int32_t pid, tid;
	uint32_t stack_bytes; // How far its own stack may grow.
	uint64_t stack_top;
	char name[16], process_name[16];
};

struct journal_start {
	uint64_t position; // In the ring, of the first slot.
	uint64_t ticks;
	uint64_t lost_slots; // Just before it, in a recording that was to lose none.
	uint64_t inherited; // Not 0 if the frames are calls that the lane's parent made.
};

struct journal_frame {
	uint32_t function, stack;
};

// rearview held the thread.
struct journal_stop {
	uint64_t from_ticks, to_ticks;
};

// A function has lost its probes, so a call of it that is in progress will show no exit. In order
// of time, then of function.
struct journal_drop {
	uint64_t ticks, function;
};
