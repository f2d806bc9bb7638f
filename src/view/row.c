// A node of the tree sums up 16 spans, or 4 nodes of the level below. Drawing walks down from the
// top and stops at any node that fits in a pixel, so it reads memory in order and never searches.
#include "view/row.h"

#include "base/pages.h"

enum {
	LEAF_SPANS = 16,
	BRANCH_NODES = 4,
	MAX_LEVELS = 16, // Enough for ROW_MAX_SPANS.
};

struct node {
	uint64_t start_ns;
	uint64_t end_ns;
	float busy_ns;
	float weight; // This and the next two are of the heaviest span.
	uint32_t tag;
	uint32_t best;
};

struct row_tree {
	unsigned levels;
	uint32_t counts[MAX_LEVELS];
	struct node *nodes[MAX_LEVELS]; // The leaves first. All are in one array.
	size_t bytes;
};

void row_grow(struct row *row)
{
	size_t capacity = MIN(MAX((size_t)row->capacity * 2, 1), ROW_MAX_SPANS);
	row->spans = pages_grow(row->spans, row->capacity * sizeof(struct span),
				capacity * sizeof(struct span));
	row->capacity = capacity;
}

void row_clear(struct row *row)
{
	pages_free(row->spans, row->capacity * sizeof(struct span));
	if (row->long_ends)
		g_array_unref(row->long_ends);
	if (row->tree)
		pages_free(row->tree->nodes[0], row->tree->bytes);
	g_free(row->tree);
	*row = (struct row){ .kind = row->kind };
}

uint32_t row_add_long_end(struct row *row, uint64_t end_ns)
{
	if (!row->long_ends)
		row->long_ends = g_array_new(false, false, sizeof(uint64_t));
	g_array_append_val(row->long_ends, end_ns);
	return SPAN_IS_LONG | (row->long_ends->len - 1);
}

static inline struct node span_node(const struct row *row, uint32_t index)
{
	const struct span *span = &row->spans[index];
	uint64_t end_ns = row_end_ns(row, span);
	float length = (float)(int64_t)(end_ns - span->start_ns);

	return (struct node){ .start_ns = span->start_ns,
			      .end_ns = end_ns,
			      .busy_ns = length,
			      .weight = row_has_values(row) ? tag_value(span->tag) : length,
			      .tag = span->tag,
			      .best = index };
}

static inline void node_absorb(struct node *node, const struct node *later)
{
	node->end_ns = later->end_ns;
	node->busy_ns += later->busy_ns;
	if (later->weight > node->weight) {
		node->weight = later->weight;
		node->tag = later->tag;
		node->best = later->best;
	}
}

static struct node sum_spans(const struct row *row, size_t first)
{
	size_t end = MIN(first + LEAF_SPANS, row->count);
	// Nearly always lengths decide, and none is long: that needs no branch that may go either
	// way.
	uint64_t busy_ns = 0, longest = 0; // A length, and below it the index reversed.
	for (size_t i = first; i < end; i++) {
		busy_ns += row->spans[i].length;
		longest = MAX(longest, (uint64_t)row->spans[i].length << 32 | (uint32_t)~i);
	}
	if (!row_has_values(row) && !(longest >> 32 & SPAN_IS_LONG)) {
		struct node sum = span_node(row, ~(uint32_t)longest);
		sum.start_ns = row->spans[first].start_ns;
		sum.end_ns = row_end_ns(row, &row->spans[end - 1]);
		sum.busy_ns = (float)(int64_t)busy_ns;
		return sum;
	}
	struct node sum = span_node(row, first);
	for (size_t i = first + 1; i < end; i++) {
		struct node next = span_node(row, i);
		node_absorb(&sum, &next);
	}
	return sum;
}

static struct node sum_nodes(const struct node *nodes, size_t count, size_t first)
{
	struct node sum = nodes[first];
	for (size_t i = first + 1; i < MIN(first + BRANCH_NODES, count); i++)
		node_absorb(&sum, &nodes[i]);
	return sum;
}

void row_seal(struct row *row)
{
	if (row->count <= LEAF_SPANS * BRANCH_NODES)
		return;
	struct row_tree *tree = row->tree = g_new0(struct row_tree, 1);
	size_t count = ((size_t)row->count + LEAF_SPANS - 1) / LEAF_SPANS;
	do {
		tree->counts[tree->levels++] = count;
		tree->bytes += count * sizeof(struct node);
		count = (count + BRANCH_NODES - 1) / BRANCH_NODES;
	} while (count > 1);

	struct node *next = tree->nodes[0] = pages_grow(NULL, 0, tree->bytes);
	for (size_t i = 0; i < tree->counts[0]; i++)
		*next++ = sum_spans(row, i * LEAF_SPANS);
	for (unsigned level = 1; level < tree->levels; level++) {
		tree->nodes[level] = next;
		for (size_t i = 0; i < tree->counts[level]; i++)
			*next++ = sum_nodes(tree->nodes[level - 1], tree->counts[level - 1],
					    i * BRANCH_NODES);
	}
}

uint32_t row_find(const struct row *row, uint64_t time_ns)
{
	uint32_t low = 0;
	for (uint32_t high = row->count; low < high;) {
		uint32_t middle = low + (high - low) / 2;
		if (row_end_ns(row, &row->spans[middle]) < time_ns)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

uint32_t row_find_start(const struct row *row, uint64_t time_ns)
{
	uint32_t index = row_find(row, time_ns);
	return index + (index < row->count && row->spans[index].start_ns < time_ns);
}

// A walk gathers what touches [from_ns, to_ns] into groups, and turns each into a mark. Without
// `marks` everything goes into one group.
struct walk {
	const struct row *row;
	uint64_t from_ns;
	uint64_t to_ns;
	unsigned shift;
	double pixels_per_ns;
	struct mark *marks; // Where the next one goes.
	struct node group;
	uint64_t group_until_ns; // What is narrow and starts before this joins the group.
	bool has_group;
	bool merged;
};

static inline void walk_flush(struct walk *walk)
{
	if (!walk->has_group)
		return;
	double scale = walk->pixels_per_ns;
	double left = (double)(int64_t)(walk->group.start_ns - walk->from_ns) * scale;
	double right = (double)(int64_t)(walk->group.end_ns - walk->from_ns) * scale;
	double most = (double)(int64_t)(walk->to_ns - walk->from_ns) * scale + 1;
	*walk->marks++ = (struct mark){
		.left = MAX(left, -1),
		.right = MIN(right, most),
		.tag = walk->group.tag,
		.busy = walk->merged ? walk->group.busy_ns * scale : MARK_WHOLE,
	};
}

static inline bool walk_is_narrow(const struct walk *walk, const struct node *node)
{
	return (node->end_ns - node->start_ns) >> walk->shift == 0;
}

static inline void walk_take(struct walk *walk, const struct node *node, bool merged)
{
	bool narrow = walk_is_narrow(walk, node);
	if (walk->has_group &&
	    (!walk->marks || (narrow && node->start_ns < walk->group_until_ns))) {
		node_absorb(&walk->group, node);
		walk->merged = true;
		return;
	}
	walk_flush(walk);
	walk->group = *node;
	walk->group_until_ns = narrow ? ((node->start_ns >> walk->shift) + 1) << walk->shift : 0;
	walk->has_group = true;
	walk->merged = merged;
}

static void walk_spans(struct walk *walk, size_t first, size_t count)
{
	size_t end = MIN(first + count, walk->row->count);
	for (size_t i = first; i < end; i++) {
		struct node node = span_node(walk->row, i);
		if (node.start_ns > walk->to_ns)
			return;
		if (node.end_ns >= walk->from_ns)
			walk_take(walk, &node, false);
	}
}

static void walk_nodes(struct walk *walk, unsigned level, size_t first)
{
	const struct row_tree *tree = walk->row->tree;
	size_t end = MIN(first + BRANCH_NODES, tree->counts[level]);
	for (size_t i = first; i < end; i++) {
		const struct node *node = &tree->nodes[level][i];
		if (node->start_ns > walk->to_ns)
			return;
		if (node->end_ns < walk->from_ns)
			continue;
		if (walk->marks ? walk_is_narrow(walk, node) :
				  node->start_ns >= walk->from_ns && node->end_ns <= walk->to_ns)
			walk_take(walk, node, true);
		else if (level)
			walk_nodes(walk, level - 1, i * BRANCH_NODES);
		else
			walk_spans(walk, i * LEAF_SPANS, LEAF_SPANS);
	}
}

static void walk_row(struct walk *walk)
{
	if (walk->row->tree)
		walk_nodes(walk, walk->row->tree->levels - 1, 0);
	else
		walk_spans(walk, 0, walk->row->count);
}

const struct span *row_pick(const struct row *row, uint64_t from_ns, uint64_t to_ns)
{
	struct walk walk = { .row = row, .from_ns = from_ns, .to_ns = to_ns };
	walk_row(&walk);
	return walk.has_group ? &row->spans[walk.group.best] : NULL;
}

void row_draw(const struct row *row, uint64_t from_ns, unsigned shift, uint32_t pixels,
	      GArray *marks)
{
	size_t before = marks->len;
	g_array_set_size(marks, before + 2 * (size_t)pixels + 8);
	struct walk walk = { .row = row,
			     .from_ns = from_ns,
			     .to_ns = from_ns + ((uint64_t)pixels << shift),
			     .shift = shift,
			     .pixels_per_ns = 1 / (double)(UINT64_C(1) << shift),
			     .marks = &g_array_index(marks, struct mark, before) };
	walk_row(&walk);
	walk_flush(&walk);
	g_array_set_size(marks, walk.marks - (struct mark *)marks->data);
}
