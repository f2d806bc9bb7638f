// The measure sampler's lines: a ten-digit count, a tab and a function, largest first. The count
// is of the samples in the function itself, or in a trace of calls, of its own microseconds.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "formats/path_profile.h"

struct entry {
	const char *name;
	uint64_t count;
};

static int largest_first(const void *a, const void *b)
{
	const struct entry *left = a, *right = b;
	if (left->count != right->count)
		return left->count > right->count ? -1 : 1;
	return strcmp(left->name, right->name);
}

static bool write_flat(const struct path_profile *profile, struct outfile *file, GError **error)
{
	uint32_t count = trace_function_count(profile->trace);
	g_autofree struct entry *entries = g_new0(struct entry, count + 1);
	for (uint32_t id = 1; id < call_tree_size(profile->tree); id++) {
		const struct call_node *node = &call_tree_nodes(profile->tree)[id];
		entries[node->function].count +=
			profile->sampled ? node->self_samples : node->self_ns;
	}
	for (uint32_t id = 0; id < count; id++)
		entries[id].name = trace_function(profile->trace, id)->name;
	qsort(entries, count, sizeof(*entries), largest_first);
	for (const struct entry *entry = entries; entry->count; entry++) {
		g_autofree char *name = text_printable(entry->name);
		g_autofree char *line = g_strdup_printf(
			"%010" PRIu64 "\t%s\n",
			profile->sampled ? entry->count :
					   (entry->count + NS_PER_US / 2) / NS_PER_US,
			name);
		if (!outfile_write(file, line, strlen(line), error))
			return false;
	}
	return true;
}

static struct writer *flat_create(struct trace *trace, struct outfile *file)
{
	return path_profile_writer_new(trace, file, write_flat);
}

const struct writer_type flat_writer = {
	.name = "flat",
	.suffixes = { ".flat" },
	.create = flat_create,
};
