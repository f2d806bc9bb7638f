#include "trace/call_tree.h"

#include <stdlib.h>

struct lane {
	uint32_t node;
	uint64_t hidden_depth; // Open calls that got no node.
	uint64_t since_ns;
};

struct slot {
	uint32_t parent, function, node; // Free if `node` is the root.
};

struct call_tree {
	struct sink sink;
	const struct trace *trace;
	GArray *nodes;
	struct slot *slots; // An open hash table, at most half full.
	unsigned slot_bits;
	GArray *lanes; // By thread.
	GArray *stack_nodes; // By stack; the root for one that has not been looked up.
	GArray *pending_stacks;
};

static struct slot *find_slot(const struct call_tree *tree, uint32_t parent, uint32_t function)
{
	uint64_t hash = ((uint64_t)parent << 32 | function) * UINT64_C(0x9e3779b97f4a7c15);
	size_t mask = ((size_t)1 << tree->slot_bits) - 1;
	for (size_t i = hash >> (64 - tree->slot_bits);; i = (i + 1) & mask) {
		struct slot *slot = &tree->slots[i];
		if ((slot->parent == parent && slot->function == function) || !slot->node)
			return slot;
	}
}

static void grow_slots(struct call_tree *tree)
{
	g_free(tree->slots);
	tree->slots = g_new0(struct slot, (size_t)1 << ++tree->slot_bits);
	const struct call_node *nodes = call_tree_nodes(tree);
	for (uint32_t id = 1; id < tree->nodes->len; id++)
		*find_slot(tree, nodes[id].parent, nodes[id].function) =
			(struct slot){ nodes[id].parent, nodes[id].function, id };
}

static uint32_t add_node(struct call_tree *tree, struct slot *slot, uint32_t parent,
			 uint32_t function)
{
	if (call_tree_is_full(tree))
		return NO_NODE;
	uint32_t id = tree->nodes->len;
	struct call_node node = { parent, function,
				  .depth = call_tree_nodes(tree)[parent].depth + 1 };
	g_array_append_val(tree->nodes, node);
	*slot = (struct slot){ parent, function, id };
	if (id >> (tree->slot_bits - 1))
		grow_slots(tree);
	return id;
}

uint32_t call_tree_child(struct call_tree *tree, uint32_t parent, uint32_t function)
{
	struct slot *slot = find_slot(tree, parent, function);
	return G_LIKELY(slot->node) ? slot->node : add_node(tree, slot, parent, function);
}

static void take_edge(struct call_tree *tree, const struct event *event)
{
	if (G_UNLIKELY(event->thread >= tree->lanes->len))
		g_array_set_size(tree->lanes, event->thread + 1);
	struct lane *lane = &g_array_index(tree->lanes, struct lane, event->thread);
	struct call_node *node = &call_tree_nodes(tree)[lane->node];
	if (lane->node != ROOT_NODE)
		node->self_ns += event->time_ns - lane->since_ns;
	lane->since_ns = event->time_ns;
	if (event->kind == EVENT_END) {
		if (lane->hidden_depth)
			lane->hidden_depth--;
		else
			lane->node = node->parent;
		return;
	}
	uint32_t child =
		lane->hidden_depth ? NO_NODE : call_tree_child(tree, lane->node, event->id);
	if (child == NO_NODE) {
		lane->hidden_depth++;
		return;
	}
	lane->node = child;
	call_tree_nodes(tree)[child].calls += !(event->flags & EVENT_CONTINUED);
}

static uint32_t node_of_stack(struct call_tree *tree, uint32_t stack)
{
	if (stack >= tree->stack_nodes->len)
		g_array_set_size(tree->stack_nodes, stack + 1);
	uint32_t *known = (uint32_t *)tree->stack_nodes->data;
	GArray *pending = g_array_set_size(tree->pending_stacks, 0);
	for (; stack != NO_STACK && !known[stack]; stack = trace_stack(tree->trace, stack)->parent)
		g_array_append_val(pending, stack);
	uint32_t node = stack == NO_STACK ? ROOT_NODE : known[stack];
	for (size_t i = pending->len; i-- > 0;) {
		stack = g_array_index(pending, uint32_t, i);
		uint32_t child =
			call_tree_child(tree, node, trace_stack(tree->trace, stack)->function);
		node = known[stack] = child == NO_NODE ? node : child;
	}
	return node;
}

static bool tree_consume(struct sink *sink, const struct event *events, size_t count,
			 GError **error)
{
	struct call_tree *tree = (struct call_tree *)sink;
	for (const struct event *event = events; event < events + count; event++) {
		if (event->kind == EVENT_BEGIN || event->kind == EVENT_END) {
			take_edge(tree, event);
		} else if (event->kind == EVENT_SAMPLE && event->id != NO_STACK) {
			uint32_t id = node_of_stack(tree, event->id);
			call_tree_nodes(tree)[id].self_samples++;
			call_tree_nodes(tree)[id].self_ns += event->weight_ns;
		}
	}
	return true;
}

struct call_tree *call_tree_new(const struct trace *trace)
{
	struct call_tree *tree = g_new0(struct call_tree, 1);
	tree->sink.consume = tree_consume;
	tree->trace = trace;
	tree->nodes = g_array_set_size(g_array_new(false, true, sizeof(struct call_node)), 1);
	tree->slot_bits = 6;
	grow_slots(tree);
	tree->lanes = g_array_new(false, true, sizeof(struct lane));
	tree->stack_nodes = g_array_new(false, true, sizeof(uint32_t));
	tree->pending_stacks = g_array_new(false, false, sizeof(uint32_t));
	return tree;
}

void call_tree_free(struct call_tree *tree)
{
	if (!tree)
		return;
	g_array_unref(tree->nodes);
	g_free(tree->slots);
	g_array_unref(tree->lanes);
	g_array_unref(tree->stack_nodes);
	g_array_unref(tree->pending_stacks);
	g_free(tree);
}

struct sink *call_tree_sink(struct call_tree *tree)
{
	return &tree->sink;
}

struct call_node *call_tree_nodes(const struct call_tree *tree)
{
	return (struct call_node *)tree->nodes->data;
}

uint32_t call_tree_size(const struct call_tree *tree)
{
	return tree->nodes->len;
}

bool call_tree_is_full(const struct call_tree *tree)
{
	return tree->nodes->len >= CALL_TREE_MOST_NODES;
}

// Equal ones end up in the order in which they first ran.
static int smallest_first(const void *a, const void *b, void *data)
{
	const struct call_node *nodes = data;
	uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;
	if (nodes[left].total_ns != nodes[right].total_ns)
		return nodes[left].total_ns < nodes[right].total_ns ? -1 : 1;
	return (left < right) - (left > right);
}

void call_tree_finish(struct call_tree *tree)
{
	struct call_node *nodes = call_tree_nodes(tree);
	uint32_t count = tree->nodes->len;
	g_autofree uint32_t *order = g_new(uint32_t, count);
	for (uint32_t id = 0; id < count; id++) {
		nodes[id].total_ns = nodes[id].self_ns;
		nodes[id].first_child = nodes[id].next_sibling = NO_NODE;
		order[id] = id;
	}
	for (uint32_t id = count - 1; id > ROOT_NODE; id--)
		nodes[nodes[id].parent].total_ns += nodes[id].total_ns;
	qsort_r(order + 1, count - 1, sizeof(*order), smallest_first, nodes);
	for (uint32_t i = 1; i < count; i++) {
		struct call_node *node = &nodes[order[i]];
		node->next_sibling = nodes[node->parent].first_child;
		nodes[node->parent].first_child = order[i];
	}
}

uint32_t call_tree_next(const struct call_tree *tree, uint32_t node, bool skip_children)
{
	const struct call_node *nodes = call_tree_nodes(tree);
	if (!skip_children && nodes[node].first_child != NO_NODE)
		return nodes[node].first_child;
	while (node != ROOT_NODE && nodes[node].next_sibling == NO_NODE)
		node = nodes[node].parent;
	return nodes[node].next_sibling;
}

struct call_tree *call_tree_part(const struct call_tree *tree, const bool *chosen,
				 uint32_t most_depth)
{
	struct call_tree *part = call_tree_new(tree->trace);
	g_autofree uint32_t *images = g_new0(uint32_t, tree->nodes->len);
	for (uint32_t id = 1; id < tree->nodes->len; id++) {
		const struct call_node *node = &call_tree_nodes(tree)[id];
		uint32_t parent = images[node->parent];
		if (parent == ROOT_NODE && chosen && !chosen[node->function])
			continue;
		if (call_tree_nodes(part)[parent].depth == most_depth)
			parent = call_tree_nodes(part)[parent].parent;
		images[id] = call_tree_child(part, parent, node->function);
		if (images[id] == NO_NODE)
			images[id] = parent;
		struct call_node *image = &call_tree_nodes(part)[images[id]];
		image->calls += node->calls;
		image->self_samples += node->self_samples;
		image->self_ns += node->self_ns;
	}
	call_tree_finish(part);
	return part;
}

uint64_t call_tree_least_drawn_ns(const struct call_tree *tree)
{
	const size_t most_drawn = 30000;
	const struct call_node *nodes = call_tree_nodes(tree);
	for (uint64_t least_ns = 1;; least_ns *= 2) {
		size_t count = 0;
		for (uint32_t id = 0; id < call_tree_size(tree); id++)
			count += nodes[id].total_ns >= least_ns;
		if (count <= most_drawn || least_ns > UINT64_MAX / 2)
			return least_ns;
	}
}
