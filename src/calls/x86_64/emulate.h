// Carries out single instructions on a copy of a thread's registers. It knows all that probes are
// made of, and the integer instructions that are common in prologues and epilogues.
#pragma once

#include <Zydis/Zydis.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/user.h>

enum store_kind {
	STORE_STACK, // By a push or call, or near rsp by way of rsp or rbp.
	STORE_GS,
};

struct machine {
	struct user_regs_struct regs;
	uint64_t ticks; // What rdtsc gives.
	void *context;
	bool (*load)(void *context, uint64_t address, void *data, size_t size);
	bool (*store)(void *context, enum store_kind kind, uint64_t address, const void *data,
		      size_t size);
};

bool emulate_decode(const uint8_t *bytes, size_t size, ZydisDecodedInstruction *decoded,
		    ZydisDecodedOperand operands[static ZYDIS_MAX_OPERAND_COUNT]);

// Whether emulate_step() can do it, if its memory is there. The only stores that it does are to
// the stack or by way of GS, and a store to the stack can be repeated without harm.
bool emulate_knows(const ZydisDecodedInstruction *decoded, const ZydisDecodedOperand *operands);

// `bytes` are at the machine's rip. On failure the registers are unchanged. A system call does
// nothing.
bool emulate_step(struct machine *machine, const uint8_t *bytes, size_t size);
