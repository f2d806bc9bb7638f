// Calls and time for each call path, over all threads, from spans and from samples. It only
// reads the trace. Memory grows with the number of different paths, up to CALL_TREE_MOST_NODES.
#pragma once

#include "trace/sink.h"

#define NO_NODE UINT32_MAX

enum {
	ROOT_NODE = 0, // Stands for no function. Every other node comes after its parent.
	CALL_TREE_MOST_NODES = 1 << 22, // Further paths count as their caller's own time.
};

struct call_node {
	uint32_t parent, function;
	uint32_t depth; // 1 for the root's children.
	// These two and `total_ns` are set by call_tree_finish(). The largest child comes first.
	uint32_t first_child, next_sibling;
	uint64_t calls, self_samples, self_ns, total_ns;
};

typedef struct call_tree call_tree_t;

struct call_tree *call_tree_new(const struct trace *trace);
void call_tree_free(struct call_tree *tree);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(call_tree_t, call_tree_free)

// Never fails.
struct sink *call_tree_sink(struct call_tree *tree);

// Adds the node if it is new; NO_NODE if the tree is full.
uint32_t call_tree_child(struct call_tree *tree, uint32_t parent, uint32_t function);
// By id. The array moves when a node is added.
struct call_node *call_tree_nodes(const struct call_tree *tree);
uint32_t call_tree_size(const struct call_tree *tree);
bool call_tree_is_full(const struct call_tree *tree);

// After the last event.
void call_tree_finish(struct call_tree *tree);
// Walks a finished tree, parents first; NO_NODE at the end.
uint32_t call_tree_next(const struct call_tree *tree, uint32_t node, bool skip_children);
// The least `total_ns` that a flame graph shows, as browsers slow down beyond 30,000 frames.
uint64_t call_tree_least_drawn_ns(const struct call_tree *tree);
// A finished tree of what happened within the outermost calls of the functions that `chosen`
// flags, whoever called them; with NULL, of everything. Nodes below `most_depth` move up to it.
struct call_tree *call_tree_part(const struct call_tree *tree, const bool *chosen,
				 uint32_t most_depth);
