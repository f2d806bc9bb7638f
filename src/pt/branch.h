// Control flow as the stack builder takes it, whether it comes from packets or from perf's text.
#pragma once

#include "pt/place.h"

enum branch_kind {
	BRANCH_CALL,
	BRANCH_RETURN,
	BRANCH_JUMP, // Direct, or running off the end of a function.
	BRANCH_INDIRECT, // A jump that may be indirect.
	BRANCH_ENTER_KERNEL, // A system call or interrupt, where the kernel is traced.
	BRANCH_LEAVE_KERNEL, // `place` is NULL if user code is not traced.
	BRANCH_SYSCALL, // Tracing pauses for a system call, which returns to `return_address`.
	BRANCH_PAUSE, // The same for any other reason.
	BRANCH_RESUME, // Tracing starts or goes on at `address`.
	BRANCH_SYNC, // The thread is at `address`: news only at the start and after a gap.
	BRANCH_EXEC, // The thread has a new program.
	BRANCH_TRANSACTION, // A hardware transaction begins.
	BRANCH_ABORT, // It is undone, and the thread goes on at `address`.
	BRANCH_LOST, // Branches were not recorded, for `reason`.
	BRANCH_ERROR, // Branches could not be decoded, for `reason`.
	BRANCH_FREQUENCY, // The CPU runs at `megahertz` from now.
};

struct branch {
	uint64_t time_ns; // The last reading of the clock, at or before the branch.
	union {
		uint64_t address; // The target.
		uint64_t megahertz;
		const char *reason;
	};
	uint64_t return_address; // 0 if it is not known.
	struct place *place; // Of the target.
	uint32_t next_reading_ns; // How much later the clock was next read; 0 if not known.
	uint8_t kind;
	bool timed; // The clock was read at this very branch.
};
