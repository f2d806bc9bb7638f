// --filter '(START STOP)': keeps only what lies between a call of START, on any thread, and the
// next call of STOP. Calls that reach over an edge are cut there, and marked.
#pragma once

#include "symbols/pattern.h"
#include "trace/sink.h"

// The two names of such a text, as a NULL-terminated list. Fails with ERROR_USAGE.
char **filter_names(const char *text, GError **error);

// The name `.` stands for any function of this NULL-terminated list.
extern const char *const filter_marks[];
bool filter_means_marks(const struct pattern *pattern);

// What happens if there is no call of START.
enum filter_miss {
	FILTER_MISS_FAILS,
	FILTER_MISS_KEEPS_ALL, // With a warning: for events that could not be had again.
};

// Gives all events to the sink, as often as it is asked.
typedef bool event_producer(void *data, struct trace *trace, struct sink *sink, GError **error);

// Threads come in no order, so this reads twice: first to find the calls. With a NULL `text` it
// reads once, and keeps all.
bool filter_run(const char *text, enum filter_miss miss, event_producer *produce, void *data,
		struct trace *trace, struct sink *sink, GError **error);
