// The memory that rearview adds beside a patched module: a header, the trampolines, and a log of
// the changes to the text. It holds all that is needed to undo them, for this rearview or, if it
// is killed, for the next.
#pragma once

#include <string.h>

#include "symbols/module.h"
#include "target/target.h"

struct address_range {
	uint64_t start, end;
};

static inline bool range_has(struct address_range range, uint64_t address)
{
	return address >= range.start && address < range.end;
}

// Bytes that are replaced only if they are `before`, or in any case if that is NULL.
struct text_change {
	uint64_t address;
	const uint8_t *before, *after;
	uint8_t length;
};

// Copies one side of a change, and returns the end. A jump's length is worth a case of its own.
static inline uint8_t *text_change_copy(uint8_t *to, const uint8_t *from, uint8_t length)
{
	return length == 5 ? (uint8_t *)memcpy(to, from, 5) + 5 : mempcpy(to, from, length);
}

// Where the trampolines begin.
static inline uint64_t area_code(struct address_range area)
{
	return area.start + 4096;
}

// A free place, within reach of `text`, for an area with `code_bytes` of trampolines. `taken`
// holds the ranges in use, in order, and gains this one.
bool area_place(GArray *taken, struct address_range text, size_t code_bytes,
		struct address_range *area, GError **error);
// What area_place() must keep clear of.
GArray *area_taken_ranges(const GArray *maps);

// Marks a mapped area as ours, with an empty log. The trampolines come next.
bool area_begin(const struct target_process *process, struct address_range area, GError **error);
// The log's entries for some of the changes that will lead into the area.
GBytes *area_log_piece(struct address_range area, const GArray *changes);
// Puts the pieces, which are in order of address, after the trampolines. No change may be made
// before that is done.
bool area_write_log(const struct target_process *process, struct address_range area,
		    size_t code_bytes, const GPtrArray *pieces, GError **error);

// The areas in a process, as an array of struct address_range. Fails with ERROR_UNSUPPORTED rather
// than miss one, whose probes would then lose their rings.
GArray *area_find_all(const struct target_process *process, const GArray *maps, GError **error);
// Appends the changes that undo an area's. They point into the result, which is NULL if the log
// cannot be read.
void *area_read_undo(const struct target_process *process, struct address_range area,
		     GArray *changes);

// If the process has a jump into the area at `pc`, as a thread in the middle of a hop does, the
// jump's target. Otherwise `pc`. Only the memory can tell: a page may be patched or not.
uint64_t area_follow_jump(const struct target_process *process, struct address_range area,
			  uint64_t pc);
