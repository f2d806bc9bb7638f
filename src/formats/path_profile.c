#include "formats/path_profile.h"

#include "formats/cpu_turns.h"

struct path_writer {
	struct writer writer;
	struct trace *trace;
	struct outfile *file;
	path_profile_fn *write;
	struct call_tree *tree;
	GArray *turns;
	GArray *run_ns; // By thread.
};

static bool path_consume(struct sink *sink, const struct event *events, size_t count,
			 GError **error)
{
	struct path_writer *writer = (struct path_writer *)sink;
	for (size_t i = 0; i < count && call_tree_size(writer->tree) == 1; i++) {
		struct cpu_turn turn;
		if (!cpu_turns_feed(writer->turns, &events[i], &turn))
			continue;
		if (turn.thread >= writer->run_ns->len)
			g_array_set_size(writer->run_ns, turn.thread + 1);
		g_array_index(writer->run_ns, uint64_t, turn.thread) += turn.to_ns - turn.from_ns;
	}
	struct sink *tree = call_tree_sink(writer->tree);
	return tree->consume(tree, events, count, error);
}

static uint32_t add_named_node(struct path_writer *writer, uint32_t parent, const char *name)
{
	struct trace_function function = { .name = *name ? name : "(unnamed)" };
	uint32_t node =
		call_tree_child(writer->tree, parent, trace_add_function(writer->trace, &function));
	return node == NO_NODE ? parent : node;
}

static void add_threads(struct path_writer *writer)
{
	for (uint32_t id = 0; id < writer->run_ns->len; id++) {
		uint64_t run_ns = g_array_index(writer->run_ns, uint64_t, id);
		if (!run_ns)
			continue;
		const struct trace_thread *thread = trace_thread(writer->trace, id);
		uint32_t node = ROOT_NODE;
		if (thread->pid)
			node = add_named_node(writer, node,
					      trace_process_name(writer->trace, thread->pid));
		node = add_named_node(writer, node, thread->name);
		call_tree_nodes(writer->tree)[node].self_ns += run_ns;
	}
}

static bool path_finish(struct writer *base, GError **error)
{
	struct path_writer *writer = (struct path_writer *)base;
	if (!trace_function_count(writer->trace))
		add_threads(writer);
	else if (call_tree_size(writer->tree) == 1)
		trace_warn(writer->trace, "no calls or samples are left, so the profile is empty");
	uint64_t calls = 0, samples = 0;
	uint32_t depth = 0;
	for (uint32_t id = 0; id < call_tree_size(writer->tree); id++) {
		const struct call_node *node = &call_tree_nodes(writer->tree)[id];
		calls += node->calls;
		samples += node->self_samples;
		depth = MAX(depth, node->depth);
	}
	if (call_tree_is_full(writer->tree))
		trace_warn(
			writer->trace,
			"there are too many call paths to keep; later ones count as their caller's own time");
	g_autoptr(call_tree_t) shallow = NULL;
	if (depth > PATH_PROFILE_MOST_DEPTH) {
		trace_warn(
			writer->trace,
			"stacks deeper than %d keep only their outermost frames and the innermost",
			PATH_PROFILE_MOST_DEPTH);
		shallow = call_tree_part(writer->tree, NULL, PATH_PROFILE_MOST_DEPTH);
	} else {
		call_tree_finish(writer->tree);
	}
	struct path_profile profile = { writer->trace, shallow ? shallow : writer->tree,
					samples && !calls };
	return writer->write(&profile, writer->file, error);
}

static void path_free(struct writer *base)
{
	struct path_writer *writer = (struct path_writer *)base;
	call_tree_free(writer->tree);
	g_array_unref(writer->turns);
	g_array_unref(writer->run_ns);
	g_free(writer);
}

struct writer *path_profile_writer_new(struct trace *trace, struct outfile *file,
				       path_profile_fn *write)
{
	struct path_writer *writer = g_new(struct path_writer, 1);
	*writer = (struct path_writer){ { { path_consume }, path_finish, path_free },
					trace,
					file,
					write,
					call_tree_new(trace),
					cpu_turns_new(),
					g_array_new(false, true, sizeof(uint64_t)) };
	return &writer->writer;
}
