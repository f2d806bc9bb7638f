// One line for each call path: the frames joined by semicolons, a space, and the samples or
// nanoseconds that are its own.
#include <inttypes.h>

#include "formats/path_profile.h"

static char *frame_text(const struct trace_function *function)
{
	return g_strdelimit(text_printable(*function->name ? function->name : "?"), ";", ',');
}

static bool write_folded(const struct path_profile *profile, struct outfile *file, GError **error)
{
	g_autoptr(GPtrArray) frames = g_ptr_array_new_with_free_func(g_free);
	g_ptr_array_set_size(frames, trace_function_count(profile->trace));
	g_autoptr(GString) line = g_string_new(NULL);
	size_t lengths[PATH_PROFILE_MOST_DEPTH + 1] = { 0 }; // Of the line, up to each depth.
	for (uint32_t id = ROOT_NODE; (id = call_tree_next(profile->tree, id, false)) != NO_NODE;) {
		const struct call_node *node = &call_tree_nodes(profile->tree)[id];
		if (!frames->pdata[node->function])
			frames->pdata[node->function] =
				frame_text(trace_function(profile->trace, node->function));
		g_string_truncate(line, lengths[node->depth - 1]);
		if (node->depth > 1)
			g_string_append_c(line, ';');
		lengths[node->depth] = g_string_append(line, frames->pdata[node->function])->len;
		uint64_t weight = profile->sampled ? node->self_samples : node->self_ns;
		if (!weight)
			continue;
		g_string_append_printf(line, " %" PRIu64 "\n", weight);
		if (!outfile_write(file, line->str, line->len, error))
			return false;
	}
	return true;
}

static struct writer *folded_create(struct trace *trace, struct outfile *file)
{
	return path_profile_writer_new(trace, file, write_folded);
}

const struct writer_type folded_writer = {
	.name = "folded",
	.suffixes = { ".folded", ".collapsed" },
	.create = folded_create,
};
