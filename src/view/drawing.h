// Draws any stretch of a row in a time that depends on the pixels, not on the spans. For that a
// row has a tree of summaries, of under 3 bytes a span.
#pragma once

#include "view/row.h"

// Builds the summaries of a sealed row. The other functions need them.
void row_summarise(struct row *row);

// The span that row_draw() would show for this stretch: of those that touch it the longest, or
// in a row of values the highest. Sleep counts as no length, so that it hides no work. Returns an
// index, or the row's count if there is none.
uint32_t row_pick(const struct row *row, uint64_t from_ns, uint64_t to_ns);

// One rectangle: a span at least a pixel wide, or the shorter ones that begin in one pixel.
// The page reads these as they are.
struct row_mark {
	float left; // In pixels from the start of the stretch, and cut a pixel outside it.
	float right;
	uint32_t tag; // Of the span that row_pick() would choose.
	float busy; // Of merged spans, the pixels they cover in sum. MARK_WHOLE for a single one.
};

#define MARK_WHOLE (-1.0F)

// A stretch of time, and room to draw one row after another in it.
typedef struct easel easel_t;

// A pixel is 2^shift nanoseconds wide.
struct easel *easel_new(uint64_t from_ns, unsigned shift, uint32_t pixels);
void easel_free(struct easel *easel);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(easel_t, easel_free)

#define MOST_MARKS(pixels) (2 * ((size_t)(pixels) + 2))

// The marks, from left to right. They last until the easel's next use.
const struct row_mark *row_draw(const struct row *row, struct easel *easel, uint32_t *count);
