// The steps that `report`, `explain`, `export` and `view` share to read a trace.
#pragma once

#include "analysis/range_choice.h"
#include "cli/options.h"
#include "formats/input.h"

#define DEFAULT_TRACE "trace.fxt"

// Fills a struct range_choice, which starts as RANGE_CHOICE_ALL: --from, --to, --thread and
// --snapshot.
extern const struct option_group range_options;

// Shows how far an input has been read.
struct progress_bar {
	struct progress progress;
	const char *label;
};

struct progress_bar progress_bar(const char *label);

// `path`, or if that is NULL trace.fxt, which must then exist.
const char *reading_path(const char *path, GError **error);

typedef struct reading {
	struct progress_bar bar;
	struct input *input;
	struct trace *trace;
	struct range range;
} reading_t;

// Opens reading_path(), and works out the range, which may take a reading
// of its own. With `repeat`, the caller will read it more than once.
struct reading *reading_open(const char *path, const struct range_choice *choice, bool repeat,
			     GError **error);
void reading_free(struct reading *reading);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(reading_t, reading_free)

// Sends all events, in the range or not, to `sink`, with a progress bar.
bool reading_run(struct reading *reading, struct sink *sink, GError **error);
// Prints the trace's warnings, and one if the range lies beyond its end.
void reading_warn(const struct reading *reading);
