// Room for stubs in a process's unused bytes, and the stub through which a thread makes remote
// calls. Private to src/target.
#pragma once

#include "target/target.h"

// Offsets in the stub. Each makes a system call, cleans up as its name says, and returns to the
// registers in the frame at the stack pointer.
enum stub_entry {
	STUB_CALL_CLOSE_RESULT = 0,
	STUB_CALL_CLOSE_ARGUMENT = 7, // The descriptor in the fifth, as for mmap().
	STUB_CALL = 15,
};

enum {
	STUB_ROOM = 64
};

struct stub {
	uint64_t address;
	bool ours; // Otherwise a killed tracer left it, and a thread may still be in it.
};

// Sets the process's `vdso_end`, for a new program.
void stub_locate(struct target_process *process);

// Puts any code before `end`, if the STUB_ROOM bytes there are unused or hold it already.
bool stub_place(const struct target_process *process, uint64_t end, const uint8_t *bytes,
		size_t size, struct stub *stub);

bool stub_install(const struct target_process *process, struct stub *stub, GError **error);
void stub_remove(const struct target_process *process, const struct stub *stub);

// Saves below the red zone what takes a thread back to `registers`, and restarts the system call
// that they say was interrupted.
bool stub_write_frame(const struct target_process *process,
		      const struct user_regs_struct *registers, uint64_t *frame, GError **error);
