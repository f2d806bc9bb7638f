// A trace to write, in any format: a sink with a finish step, over an outfile.
#pragma once

#include "formats/outfile.h"
#include "trace/sink.h"

enum {
	// Perfetto takes about 220 bytes of a browser's memory for each.
	MOST_CALLS_FOR_PERFETTO = 5000000
};

// An implementation embeds this as its first member.
struct writer {
	struct sink sink;
	// Writes the rest, once the last event has come and the notes are complete.
	bool (*finish)(struct writer *writer, GError **error);
	void (*free)(struct writer *writer);
};

// src/**/NAME_writer.c defines one of these as NAME_writer.
struct writer_type {
	const char *name; // For --format.
	const char *suffixes[3]; // Such as ".tar", without the .gz or .zst that may follow.
	bool binary; // Not for a terminal.
	bool gzipped; // The format is gzipped whatever the file's name. The outfile does that.
	// Both arguments outlive the writer, which may trace_warn() of what its format drops.
	struct writer *(*create)(struct trace *trace, struct outfile *file);
	struct tape_deck *(*deck)(struct writer *writer); // May be NULL.
};

// Fails with ERROR_USAGE and the names there are.
const struct writer_type *writer_type_named(const char *name, GError **error);
// NULL if the suffix is unknown.
const struct writer_type *writer_type_of_path(const char *path);

typedef struct output output_t;

// Refuses what could not be written, so call it before recording. `-` is standard output. With
// a NULL `format` the suffix picks it, and an unknown suffix means FXT.
struct output *output_open(const char *path, const char *format, GError **error);
// Without output_finish(), the previous file stays as it was.
void output_free(struct output *output);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(output_t, output_free)

// Call once. The sink belongs to the output; the trace must last until output_finish().
struct sink *output_start(struct output *output, struct trace *trace);
// Of that sink. NULL before output_start(), and for most formats.
struct tape_deck *output_deck(const struct output *output);
// After the emitter's last flush: completes the file and gives it its name.
bool output_finish(struct output *output, GError **error);

const struct writer_type *output_type(const struct output *output);
