// One line of `perf script`: magic-trace's old and new layouts, and perf's default one.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum line_kind {
	LINE_UNKNOWN,
	LINE_BLANK, // Or a comment.
	LINE_BRANCH,
	LINE_ERROR,
	LINE_FREQUENCY,
	LINE_SAMPLE, // Its stack may follow, a frame on each line.
	LINE_FRAME,
	LINE_OTHER, // Known, and of no use: sync points, power events and perf's own records.
};

// What perf's `flags` field says.
enum line_flag {
	FLAG_CALL = 1 << 0,
	FLAG_RETURN = 1 << 1,
	FLAG_JUMP = 1 << 2,
	FLAG_CONDITIONAL = 1 << 3,
	FLAG_SYSCALL = 1 << 4,
	FLAG_INTERRUPT = 1 << 5,
	FLAG_LEAVE_KERNEL = 1 << 6,
	FLAG_ASYNC = 1 << 7,
	FLAG_ABORT = 1 << 8,
	FLAG_START = 1 << 9,
	FLAG_END = 1 << 10,
	FLAG_IN_TRANSACTION = 1 << 11,
};

// Strings point into the line, and are "" where it has none.
struct line_location {
	uint64_t address;
	uint64_t offset;
	bool has_offset;
	const char *symbol;
	const char *path;
};

struct script_line {
	const char *command;
	int32_t pid, tid; // The pid is 0 if the line has only one number.
	uint64_t time_ns; // 0 for an error without one.
	uint64_t period;
	const char *event;
	unsigned flags;
	struct line_location from, to; // A sample or a frame has only `from`, perhaps at 0.
	const char *message; // Of an error.
	bool is_loss; // The error is the hardware's or the kernel's, not the decoder's.
	uint64_t megahertz;
};

// `text` has no line ending, and gets cut into pieces.
enum line_kind script_line_parse(char *text, struct script_line *line);
