// The trampoline of one window: its instructions, moved, with probes among them.
#pragma once

#include "calls/image.h"
#include "calls/plan_data.h"
#include "calls/x86_64/code.h"

// The windows that begin in one slice of the text.
struct image_part {
	uint32_t first_window, first_site;
	size_t start, bound; // Of their trampolines, in the area.
};

// The area holds the shared routines, then the trampolines in the order of the windows.
struct image {
	const struct plan *plan;
	struct image_options options; // Owns what it points to. The selection is never NULL.
	uint64_t text_address, area;
	size_t size;
	struct image_part *parts; // And one more, which ends the last.
	size_t part_count;
	uint32_t *starts; // For each window and one more: where its trampoline would begin.
	bool *patched; // For each function: whether its windows are in use.
};

// A function's windows are in use if it has a probe, or lends an island to one whose windows are.
// `dropped` may be NULL.
bool *image_find_patched(const struct plan *plan, const struct image_options *options,
			 const bool *dropped);

// The trampoline that holds the address, or else the routines. The caller clears it.
struct code image_code_at(const struct image *image, uint64_t address);

enum mark_kind {
	MARK_PROBE,
	MARK_MOVED, // What stands for one instruction of the text.
	MARK_GLUE, // The registers are not those of any place in the text.
};

// A stretch of a trampoline. Its offsets count from the start of the area.
struct mark {
	uint32_t start, end;
	uint32_t published; // Where a probe has recorded something.
	uint32_t original; // The offset in the text of the instruction that runs next.
	uint32_t function; // Whose event a probe records.
	uint8_t kind;
	uint8_t site_kind;
};

enum {
	MAX_MARKS = 6 * WINDOW_MAX_BYTES + 8
};

struct marks {
	size_t count;
	struct mark list[MAX_MARKS];
};

// A branch that leads into a window, and is aimed once all trampolines have their places.
struct fixup {
	uint32_t end; // Of its distance, in the code that was being written.
	uint32_t target; // In the text.
};

size_t trampoline_size_bound(const struct plan *plan, const struct image_options *options,
			     const struct window *window, size_t first_site);

// Appends the trampoline of a window to `code`.
void trampoline_emit(const struct image *image, size_t window, size_t first_site, struct code *code,
		     GArray *fixups);

// These make a trampoline again. The caller clears the code.
struct code trampoline_code(const struct image *image, size_t window);
void trampoline_marks(const struct image *image, size_t window, struct marks *marks);

// The address that stands for arriving at the instruction at `offset` from within the function,
// and so comes after the entry's probe.
uint64_t trampoline_label(const struct image *image, uint32_t offset);

// The window whose trampoline holds the address. False in the routines and outside the area.
bool trampoline_at(const struct image *image, uint64_t address, size_t *window);

static inline const struct window *image_window(const struct image *image, size_t index)
{
	return plan_window(image->plan, index);
}

// The last mark that starts at or before an offset of the area.
static inline const struct mark *marks_find(const struct marks *marks, uint32_t offset)
{
	const struct mark *mark = &marks->list[marks->count - 1];
	while (mark > marks->list && mark->start > offset)
		mark--;
	return mark;
}

// Whether it is a probe that is turned off. `dropped` may be NULL.
static inline bool mark_is_dropped(const struct mark *mark, const struct window *window,
				   const bool *dropped)
{
	return dropped && mark->kind == MARK_PROBE &&
	       (dropped[window->function] || dropped[mark->function]) &&
	       mark->site_kind != SITE_AT_LOADER && mark->site_kind != SITE_AT_POINT;
}
