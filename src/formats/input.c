#include "formats/input.h"

#define ENTRY(name) extern const struct reader name;
#include "readers.inc"
#undef ENTRY

static const struct reader *const readers[] = {
#define ENTRY(name) &(name),
#include "readers.inc"
#undef ENTRY
	NULL
};

struct input {
	char *path;
	const json_t *extra;
	const struct module_search *search;
	const struct reader *reader;
	struct infile *file;
	struct call_counter *counter;
};

static const char *input_name(const struct input *input)
{
	return g_str_equal(input->path, "-") ? "standard input" : input->path;
}

static bool sniff_folder(struct input *input, GError **error)
{
	for (const struct reader *const *reader = readers; *reader; reader++) {
		if ((*reader)->sniff_folder && (*reader)->sniff_folder(input->path)) {
			input->reader = *reader;
			return true;
		}
	}
	return fail_with(
		error, ERROR_UNSUPPORTED,
		"%s is a folder, not a trace; for a raw recording, use `rearview decode --working-directory`",
		input->path);
}

static bool sniff_file(struct input *input, GError **error)
{
	size_t size;
	const uint8_t *head = infile_peek(input->file, SNIFF_BYTES, &size, error);
	if (!head) {
		g_prefix_error(error, "%s: ", input_name(input));
		return false;
	}
	if (!size)
		return fail_with(error, ERROR_DAMAGED, "%s is %s; record or copy the trace again",
				 input_name(input),
				 infile_is_cut(input->file) ? "cut short at its start" : "empty");
	g_autoptr(GString) known = g_string_new(NULL);
	for (const struct reader *const *reader = readers; *reader; reader++) {
		if (!(*reader)->sniff)
			continue;
		if ((*reader)->sniff(head, MIN(size, SNIFF_BYTES))) {
			input->reader = *reader;
			return true;
		}
		g_string_append_printf(known, "%s%s", known->len ? ", " : "", (*reader)->name);
	}
	return fail_with(error, ERROR_UNSUPPORTED,
			 "%s is not a trace in a format that rearview reads (%s)",
			 input_name(input), known->str);
}

struct input *input_open(const char *path, const struct input_options *options, GError **error)
{
	struct input_options chosen = options ? *options : (struct input_options){ 0 };
	g_autoptr(input_t) input = g_new0(struct input, 1);
	input->path = g_strdup(path);
	input->extra = chosen.extra;
	input->search = chosen.search;
	if (!g_str_equal(path, "-") && g_file_test(path, G_FILE_TEST_IS_DIR))
		return sniff_folder(input, error) ? g_steal_pointer(&input) : NULL;
	input->file = infile_open(path, chosen.repeat, chosen.progress, error);
	return input->file && sniff_file(input, error) ? g_steal_pointer(&input) : NULL;
}

void input_free(struct input *input)
{
	if (!input)
		return;
	infile_free(input->file);
	g_free(input->path);
	g_free(input);
}

static bool discard(struct sink *sink, const struct event *events, size_t count, GError **error)
{
	return true;
}

bool input_read(struct input *input, struct trace *trace, struct sink *sink, GError **error)
{
	struct sink nowhere = { discard };
	g_autoptr(emitter_t) out = emitter_new(trace, sink ? sink : &nowhere);
	g_autoptr(GError) failure = NULL;
	bool done = (!input->file || infile_rewind(input->file, &failure)) &&
		    input->reader->read(input, out, &failure);
	// A reader may pass on the sink's failure, which is no fault of the input.
	if (!done && !out->error) {
		g_propagate_prefixed_error(error, g_steal_pointer(&failure),
					   "%s: ", input_name(input));
		return false;
	}
	if (input->file && infile_is_cut(input->file))
		trace_warn(trace, "the compressed data is cut short; it was read up to the cut");
	return emitter_flush(out, error);
}

void input_set_counter(struct input *input, struct call_counter *counter)
{
	input->counter = counter;
}

struct call_counter *input_counter(const struct input *input)
{
	return input->counter;
}

const struct reader *input_reader(const struct input *input)
{
	return input->reader;
}

const char *input_path(const struct input *input)
{
	return input->path;
}

struct infile *input_file(const struct input *input)
{
	return input->file;
}

const json_t *input_extra(const struct input *input)
{
	return input->extra;
}

const struct module_search *input_search(const struct input *input)
{
	return input->search;
}
