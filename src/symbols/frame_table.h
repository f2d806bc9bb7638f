// The records of .eh_frame and .debug_frame, indexed by the code that they cover.
#pragma once

#include "symbols/module_private.h"

struct frame_entry {
	uint64_t start;
	uint64_t lsda;
	uint32_t size;
	uint32_t offset; // Of the record, in the section.
	bool signal_frame;
};

struct frame_table {
	struct cursor section;
	uint64_t address; // Of the section.
	bool is_eh_frame;
	GArray *entries; // In address order.
	void *unpacked; // Holds the section if it was compressed.
};

// Never NULL, but often empty.
const struct frame_table *module_eh_frame(struct module *module);
const struct frame_table *module_debug_frame(struct module *module);

// The entry that covers an address, or NULL.
const struct frame_entry *frame_table_find(const struct frame_table *table, uint64_t address);

// What many records have in common: a CIE.
struct frame_common {
	uint64_t offset;
	uint64_t code_factor;
	int64_t data_factor;
	uint8_t pointer_encoding, lsda_encoding;
	bool augmented, signal_frame;
	struct cursor instructions;
};

// An FDE.
struct frame_record {
	struct frame_common common;
	uint64_t start, size, lsda;
	struct cursor instructions;
};

// `record` must be zeroed or hold an earlier one of this table, whose common part may be reused.
bool frame_table_record(const struct frame_table *table, uint64_t offset,
			struct frame_record *record);
// Reads an address in one of the DW_EH_PE encodings, from a cursor over a part of the section.
uint64_t frame_table_pointer(const struct frame_table *table, struct cursor *c, uint8_t encoding);
