// The steps that commands which read a trace share: `report`, `explain`, `export` and `view`.
#pragma once

#include "analysis/range_choice.h"
#include "cli/options.h"
#include "formats/input.h"

// Fills a struct range_choice, which starts as RANGE_CHOICE_ALL: --from, --to, --thread and
// --snapshot.
extern const struct option_group range_options;

typedef struct reading {
	struct progress progress;
	struct input *input;
	struct trace *trace;
	struct range range;
} reading_t;

// Opens `path`, or trace.fxt if that is NULL, and works out the range, which may take a reading
// of its own. With `repeat`, the caller will read it more than once.
struct reading *reading_open(const char *path, const struct range_choice *choice, bool repeat,
			     GError **error);
void reading_free(struct reading *reading);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(reading_t, reading_free)

// Sends all events, in the range or not, to `sink`, with a progress bar.
bool reading_run(struct reading *reading, struct sink *sink, GError **error);
// Prints the trace's warnings, and one if the range lies beyond its end.
void reading_warn(const struct reading *reading);

// Prints a result on stdout, an array's entries one to a line.
void print_json(const json_t *object);
