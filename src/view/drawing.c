// A summary stands for a pack of spans, or for 4 summaries of the level below. Drawing goes down
// level by level: what fits in a pixel is added to that pixel, and the rest is opened at the next
// level. Which of the two it will be cannot be predicted, so the loops decide without branches.
#include "view/drawing.h"

#include "base/pages.h"
#include "trace/event.h"

enum {
	BRANCHES = 4,
	MAX_LEVELS = 16, // Enough for ROW_MAX_SPANS.
	PREFETCH_AHEAD = 6,
};

struct summary {
	uint64_t start_ns;
	uint64_t end_ns;
	uint64_t best; // The rank of the span that is shown.
	float busy_ns;
	uint32_t parts; // How many spans.
};

// A rank is a weight, which is the span's length or value, and below that its tag.
static inline struct summary span_summary(struct span span, enum row_kind kind)
{
	float busy_ns = (float)(int64_t)span_ns(span);
	if (kind == ROW_STATES && (uint8_t)span.tag == STATE_SLEEPING)
		busy_ns = 0;
	uint32_t weight = value_tag(busy_ns);
	if (kind_has_values(kind))
		weight = span.tag >> 31 ? ~span.tag : span.tag | UINT32_C(1) << 31;
	return (struct summary){ span.start_ns, span.end_ns, (uint64_t)weight << 32 | span.tag,
				 busy_ns, 1 };
}

#define NOTHING ((struct summary){ .start_ns = UINT64_MAX })

static inline void summary_add(struct summary *sum, struct summary other)
{
	sum->start_ns = MIN(sum->start_ns, other.start_ns);
	sum->end_ns = MAX(sum->end_ns, other.end_ns);
	sum->best = MAX(sum->best, other.best);
	sum->busy_ns += other.busy_ns;
	sum->parts += other.parts;
}

// Level 0 has a summary for each pack. A row of one pack has no levels.
struct tree {
	const struct row *row;
	unsigned levels;
	size_t firsts[MAX_LEVELS + 1]; // Where each level begins among the summaries.
};

static struct tree tree_of(const struct row *row)
{
	struct tree tree = { .row = row };
	for (size_t count = ((size_t)row->count + PACK_SPANS - 1) / PACK_SPANS; count > 1;
	     count = (count + BRANCHES - 1) / BRANCHES, tree.levels++)
		tree.firsts[tree.levels + 1] = tree.firsts[tree.levels] + count;
	return tree;
}

// What the summary `parent` of the level above stands for. Above the top there is only number 0.
struct family {
	const struct summary *level;
	size_t first, end;
};

static inline struct family tree_family(const struct tree *tree, unsigned level, size_t parent)
{
	return (struct family){
		(const struct summary *)tree->row->summaries.data + tree->firsts[level],
		parent * BRANCHES,
		MIN((parent + 1) * BRANCHES, tree->firsts[level + 1] - tree->firsts[level])
	};
}

static inline uint32_t pack_size(const struct row *row, uint32_t pack)
{
	return MIN(PACK_SPANS, row->count - pack * PACK_SPANS);
}

void row_summarise(struct row *row)
{
	struct tree tree = tree_of(row);
	row->summaries.size = tree.firsts[tree.levels] * sizeof(struct summary);
	struct summary *next = row->summaries.data = pages_new(row->summaries.size);
	for (size_t pack = 0; pack < tree.firsts[1]; pack++) {
		struct summary sum = NOTHING;
		struct unpacking spans = unpacking_from(row, pack * PACK_SPANS);
		for (uint32_t left = pack_size(row, pack); left; left--)
			summary_add(&sum, span_summary(unpacking_next(&spans), row->kind));
		*next++ = sum;
	}
	for (unsigned level = 1; level < tree.levels; level++) {
		for (size_t i = 0; i < tree.firsts[level + 1] - tree.firsts[level]; i++) {
			struct summary sum = NOTHING;
			struct family family = tree_family(&tree, level - 1, i);
			for (size_t child = family.first; child < family.end; child++)
				summary_add(&sum, family.level[child]);
			*next++ = sum;
		}
	}
}

struct pick {
	uint64_t from_ns, to_ns;
	uint32_t index;
	uint64_t rank;
};

static bool pick_may_improve(const struct pick *pick, const struct row *row, struct summary sum)
{
	return sum.end_ns >= pick->from_ns && sum.start_ns <= pick->to_ns &&
	       (pick->index == row->count || sum.best > pick->rank);
}

// `height` levels lie below the summary `parent`.
static void pick_below(struct pick *pick, const struct tree *tree, unsigned height, size_t parent)
{
	const struct row *row = tree->row;
	if (height) {
		struct family family = tree_family(tree, height - 1, parent);
		for (size_t i = family.first; i < family.end; i++)
			if (pick_may_improve(pick, row, family.level[i]))
				pick_below(pick, tree, height - 1, i);
		return;
	}
	for (uint32_t i = 0; i < pack_size(row, parent); i++) {
		uint32_t index = parent * PACK_SPANS + i;
		struct summary span = span_summary(row_span(row, index), row->kind);
		if (pick_may_improve(pick, row, span)) {
			pick->index = index;
			pick->rank = span.best;
		}
	}
}

uint32_t row_pick(const struct row *row, uint64_t from_ns, uint64_t to_ns)
{
	struct tree tree = tree_of(row);
	struct pick pick = { from_ns, to_ns, row->count, 0 };
	pick_below(&pick, &tree, tree.levels, 0);
	return pick.index;
}

struct window {
	uint64_t from_ns, to_ns;
	unsigned shift;
};

// Two cells for each pixel: what is narrow and starts in it, and the wide span that does. Pixels
// lie on multiples of their width, so that a picture does not shimmer as it moves.
enum {
	CELL_UNSEEN,
	CELL_FIRST = 2, // Of the pixel before the window, and a wide span that starts earlier.
};

struct easel {
	struct window window;
	size_t cell_count;
	struct summary *cells; // Between two rows, all are NOTHING.
	struct row_mark *marks;
	uint32_t *opened, *to_open; // Each is a pixel wide at least, so they are about as few.
};

struct easel *easel_new(uint64_t from_ns, unsigned shift, uint32_t pixels)
{
	struct easel *easel = g_new(struct easel, 1);
	easel->window = (struct window){ from_ns, from_ns + ((uint64_t)pixels << shift), shift };
	easel->cell_count = CELL_FIRST + MOST_MARKS(pixels);
	easel->marks = g_new(struct row_mark, MOST_MARKS(pixels));
	easel->cells = g_new(struct summary, easel->cell_count);
	for (size_t i = 0; i < easel->cell_count; i++)
		easel->cells[i] = NOTHING;
	easel->opened = g_new(uint32_t, pixels + 4);
	easel->to_open = g_new(uint32_t, pixels + 4);
	return easel;
}

void easel_free(struct easel *easel)
{
	if (!easel)
		return;
	g_free(easel->cells);
	g_free(easel->marks);
	g_free(easel->opened);
	g_free(easel->to_open);
	g_free(easel);
}

static inline size_t window_sees(struct window window, struct summary sum)
{
	return (sum.end_ns >= window.from_ns) & (sum.start_ns <= window.to_ns);
}

static inline size_t window_finds_wide(struct window window, struct summary sum)
{
	return (sum.end_ns - sum.start_ns) >> window.shift != 0;
}

static inline size_t window_cell(struct window window, struct summary sum)
{
	int64_t pixel =
		(int64_t)((sum.start_ns >> window.shift) - (window.from_ns >> window.shift));
	return CELL_FIRST + 2 * (size_t)MAX(pixel + 1, 0);
}

// Returns how many of the children of the `count` opened summaries are to be opened in turn.
static size_t draw_level(struct easel *easel, const struct tree *tree, unsigned level, size_t count)
{
	const struct window window = easel->window;
	struct summary *cells = easel->cells;
	uint32_t *opened = easel->opened, *to_open = easel->to_open;
	size_t found = 0;
	for (size_t i = 0; i < count; i++) {
		struct family family = tree_family(tree, level, opened[i]);
		const struct summary *ahead =
			family.level +
			(size_t)opened[MIN(i + PREFETCH_AHEAD, count - 1)] * BRANCHES;
		__builtin_prefetch(ahead);
		__builtin_prefetch((const char *)ahead + 64);
		for (size_t child = family.first; child < family.end; child++) {
			struct summary sum = family.level[child];
			size_t seen = window_sees(window, sum),
			       wide = window_finds_wide(window, sum);
			summary_add(&cells[window_cell(window, sum) & -(seen & ~wide)], sum);
			to_open[found] = child;
			found += seen & wide;
		}
	}
	easel->opened = to_open;
	easel->to_open = opened;
	return found;
}

// The usual case, in a loop of its own: most of the time of a dense picture goes here.
G_GNUC_NO_INLINE static void draw_inner_pack(struct summary *cells, struct window window,
					     struct unpacking spans)
{
	uint64_t origin_ns = window.from_ns >> window.shift << window.shift;
	cells += CELL_FIRST + 2;
	for (int i = 0; i < PACK_SPANS; i++) {
		struct summary span = span_summary(unpacking_next(&spans), ROW_CALLS);
		summary_add(&cells[2 * ((span.start_ns - origin_ns) >> window.shift) +
				   window_finds_wide(window, span)],
			    span);
	}
}

static void draw_packs(struct easel *easel, const struct row *row, size_t count)
{
	const struct window window = easel->window;
	struct summary *cells = easel->cells;
	const uint32_t *opened = easel->opened;
	const struct pack *packs = row->packs.data;
	for (size_t i = 0; i < count; i++) {
		__builtin_prefetch(&packs[opened[MIN(i + 2 * PREFETCH_AHEAD, count - 1)]]);
		uint32_t ahead = opened[MIN(i + PREFETCH_AHEAD, count - 1)];
		const uint8_t *bytes = unpacking_from(row, ahead * PACK_SPANS).at;
		__builtin_prefetch(bytes);
		__builtin_prefetch(bytes + (size_t)PACK_SPANS * packs[ahead].span_bytes / 2);

		struct unpacking spans = unpacking_from(row, opened[i] * PACK_SPANS);
		// Only the first and the last can reach out of the window.
		if (i && i + 1 < count && row_has_frames(row)) {
			draw_inner_pack(cells, window, spans);
			continue;
		}
		for (uint32_t left = pack_size(row, opened[i]); left; left--) {
			struct summary span = span_summary(unpacking_next(&spans), row->kind);
			size_t cell = window_cell(window, span) + window_finds_wide(window, span);
			summary_add(&cells[cell & -window_sees(window, span)], span);
		}
	}
}

static uint32_t easel_take_marks(struct easel *easel)
{
	const struct window window = easel->window;
	struct row_mark *mark = easel->marks;
	double scale = 1 / (double)(UINT64_C(1) << window.shift);
	double most = (double)(int64_t)(window.to_ns - window.from_ns) * scale + 1;
	struct summary *end = easel->cells + easel->cell_count;
	for (struct summary *cell = easel->cells + CELL_FIRST; cell < end; cell++) {
		if (!cell->parts)
			continue;
		double left = (double)(int64_t)(cell->start_ns - window.from_ns) * scale;
		double right = (double)(int64_t)(cell->end_ns - window.from_ns) * scale;
		*mark++ = (struct row_mark){ .left = MAX(left, -1),
					     .right = MIN(right, most),
					     .tag = (uint32_t)cell->best,
					     .busy = cell->parts > 1 ? cell->busy_ns * scale :
								       MARK_WHOLE };
		*cell = NOTHING;
	}
	return mark - easel->marks;
}

const struct row_mark *row_draw(const struct row *row, struct easel *easel, uint32_t *count)
{
	struct tree tree = tree_of(row);
	size_t opened = row->count > 0;
	easel->opened[0] = 0;
	for (unsigned level = tree.levels; level-- > 0;)
		opened = draw_level(easel, &tree, level, opened);
	draw_packs(easel, row, opened);
	*count = easel_take_marks(easel);
	return easel->marks;
}
