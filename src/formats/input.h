// A trace to read, in any format: a file, a folder or standard input, plain or compressed.
#pragma once

#include "formats/infile.h"
#include "trace/sink.h"

enum {
	SNIFF_BYTES = 16384
};

struct call_counter;
struct module_search;

typedef struct input input_t;

// src/**/NAME_reader.c defines one of these as NAME_reader.
struct reader {
	const char *name; // As a user would say it: "FXT", "perf script text".
	// Whether this is its format, from the first SNIFF_BYTES (or all) of the unpacked content.
	bool (*sniff)(const uint8_t *head, size_t size);
	// The same for a folder. Either of the two may be NULL.
	bool (*sniff_folder)(const char *path);
	// Emits every event, and fills the tables and notes of `out->trace`. The caller flushes,
	// and puts the file's name before errors. What is only cut short gets a trace_warn().
	bool (*read)(struct input *input, struct emitter *out, GError **error);
};

struct input_options {
	// For readers, by long option name: {"executable": "a.out", "symfs": "root"}. May be NULL.
	const json_t *extra;
	const struct module_search *search; // May be NULL.
	bool repeat; // It will be read more than once, so a pipe must be saved.
	struct progress *progress; // May be NULL.
};

// Finds the format by content. `-` is standard input. `options` may be NULL; what it points to
// outlives the input.
struct input *input_open(const char *path, const struct input_options *options, GError **error);
void input_free(struct input *input);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(input_t, input_free)

// Sends all events to `sink`, or nowhere if that is NULL. Each reading starts from the beginning
// of the same file, even if the path was replaced since. Reading into the same trace again gives
// the same ids, with the tables and notes complete from the first event.
bool input_read(struct input *input, struct trace *trace, struct sink *sink, GError **error);

// Lets the reader send calls to `counter` instead of the sink, if it can. NULL undoes that.
void input_set_counter(struct input *input, struct call_counter *counter);
struct call_counter *input_counter(const struct input *input);

const struct reader *input_reader(const struct input *input);
const char *input_path(const struct input *input);
// The bytes, unpacked. NULL for a folder.
struct infile *input_file(const struct input *input);
// input_options.extra, or NULL, which json_object_get() accepts.
const json_t *input_extra(const struct input *input);
const struct module_search *input_search(const struct input *input);
