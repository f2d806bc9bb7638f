// Call frame information: for each instruction, where the caller's registers are. Read from
// .eh_frame, or else .debug_frame. Thread-safe, and takes no lock once a table is indexed.
#pragma once

#include "symbols/module.h"

// DWARF's numbers for x86-64.
enum dwarf_register {
	DWARF_RAX,
	DWARF_RDX,
	DWARF_RCX,
	DWARF_RBX,
	DWARF_RSI,
	DWARF_RDI,
	DWARF_RBP,
	DWARF_RSP,
	DWARF_R8,
	DWARF_R9,
	DWARF_R10,
	DWARF_R11,
	DWARF_R12,
	DWARF_R13,
	DWARF_R14,
	DWARF_R15,
	DWARF_RIP,
	DWARF_REGISTERS
};

enum cfi_rule_kind {
	CFI_SAME, // Unchanged.
	CFI_UNDEFINED, // For the return address: this is the outermost frame.
	CFI_AT_OFFSET, // Saved at CFA + offset.
	CFI_IS_OFFSET, // Equal to CFA + offset.
	CFI_REGISTER, // Equal to register `base` + offset.
	CFI_AT_EXPRESSION,
	CFI_IS_EXPRESSION,
};

struct cfi_rule {
	uint8_t kind;
	uint8_t base;
	uint32_t expression_size;
	union {
		int64_t offset;
		const uint8_t *expression;
	};
};

// The rules from `start` up to `end`. The CFA is the stack pointer before the call, so at a
// function's entry, and wherever it is about to return, it is DWARF_RSP + 8.
struct cfi_row {
	uint64_t start, end;
	bool signal_frame;
	struct cfi_rule cfa; // CFI_REGISTER or CFI_IS_EXPRESSION.
	struct cfi_rule registers[DWARF_REGISTERS];
};

// A binary search, then the function's rules replayed up to the address. False if none covers it.
bool cfi_row_at(struct module *module, uint64_t address, struct cfi_row *row);

// Visits in order the rows of the .eh_frame record at `fde` (see struct module_function), until
// `visit` returns false. Returns false if the record is damaged.
typedef bool cfi_visitor(const struct cfi_row *row, void *context);
bool cfi_each_row(struct module *module, uint64_t fde, cfi_visitor *visit, void *context);
