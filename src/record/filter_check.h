// What --filter needs of a recording, settled before the target is touched.
#pragma once

#include "record/survey.h"

// The NULL-terminated patterns of the functions that must have probes for `options->filter` to
// work. Fails if it never can: for an unknown name, or for options that leave out its calls.
char **filter_check(const struct recording_options *options, const struct survey *survey,
		    struct outbox *outbox, GError **error);
