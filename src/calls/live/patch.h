// One module as one address space has it loaded.
#pragma once

#include "calls/live/area.h"
#include "calls/live/catalog.h"

struct patch {
	const struct unit *unit;
	uint64_t bias;
	uint64_t inode; // As the maps give it.
	struct range text; // All its segments.
	struct range area; // Empty until it is mapped.
	const struct image *image; // NULL if the text is as in the file. Shared with forks.
	bool *dropped; // For each function; NULL if none is.
	struct shared_image *owner;
};

struct patch *patch_new(const struct unit *unit, uint64_t bias);
// For the child of a fork.
struct patch *patch_copy(const struct patch *patch);
void patch_free(struct patch *patch);

// Room that the trampolines need; 0 if there is nothing to patch.
size_t patch_code_bound(const struct patch *patch, bool lossless);
// Makes the image, fills the mapped area, and returns the struct text_change that activate it.
// They last until `*edits` is freed. Functions that differ from the file are left alone, and
// counted in `altered`.
GArray *patch_prepare(struct patch *patch, const struct target_process *process, bool lossless,
		      GArray **edits, size_t *altered, GError **error);

// The changes that `edits` make, whatever the bytes were.
GArray *patch_changes_of(const GArray *edits);

// Whether the instruction at `pc` is in a trampoline and reads the TSC.
bool patch_reads_clock(const struct patch *patch, uint64_t pc);

// image_leave() for a stopped thread. Updates `registers`.
enum image_outcome patch_leave(const struct patch *patch, struct target_thread *thread,
			       struct user_regs_struct *registers);
