// One module as one address space has it loaded.
#pragma once

#include "calls/live/area.h"
#include "calls/live/catalog.h"

struct patch {
	const struct unit *unit;
	uint64_t bias;
	uint64_t inode; // As the maps give it.
	struct address_range text; // All its segments.
	size_t code_bound; // Room that the trampolines need.
	struct address_range area; // Empty until it is mapped.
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
// Makes the image of the selected functions, which are some of the unit's, and fills the mapped
// area.
bool patch_prepare(struct patch *patch, const struct target_process *process, bool lossless,
		   const uint8_t *selection, GError **error);
// Makes all the image's edits at once, on all CPUs. The module's code must be as in the file, and
// no thread may run it meanwhile. Otherwise rewrite.h does that.
bool patch_write_text(const struct patch *patch, const struct target_process *process,
		      GError **error);

// The changes that `edits` make, whatever the bytes were.
GArray *patch_changes_of(const GArray *edits);
// The same, where the bytes are the file's. Changes last as long as their edits.
GArray *patch_changes_from_file(const struct patch *patch, const GArray *edits, GError **error);

// Whether the instruction at `pc` is in a trampoline and reads the TSC.
bool patch_reads_clock(const struct patch *patch, uint64_t pc);

// image_leave() for a stopped thread. Updates `registers`.
enum image_outcome patch_leave(const struct patch *patch, struct target_thread *thread,
			       struct user_regs_struct *registers);
