// The DWARF expressions that unwind rules use.
#pragma once

#include "symbols/unwind.h"

// A word of the target's memory, from the stack copy if that has it.
static inline bool unwind_target_word(struct unwind_target *target, uint64_t address,
				      uint64_t *word)
{
	uint64_t into = address - target->stack_address;
	if (into < target->stack_size && target->stack_size - into >= sizeof(*word)) {
		memcpy(word, target->stack + into, sizeof(*word));
		return true;
	}
	return target->read && target->read(target, address, word);
}

// `*value` is on the stack at the start. Fails if a register or word that it needs is not known.
bool dwarf_expression_run(const struct cfi_rule *rule, struct unwind_target *target,
			  const struct unwind_registers *registers, uint64_t *value);
