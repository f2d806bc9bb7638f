// Holds events that come in any order, and emits them as the model demands: in time order,
// nested, every begin with its end, and from time zero. It needs 64 bytes an event.
#pragma once

#include "trace/sink.h"

struct event_sorter;

struct event_sorter *event_sorter_new(void);
void event_sorter_free(struct event_sorter *sorter);

// A begin waits for an end, whatever that end's function. An instant's arguments are copied.
void event_sorter_add(struct event_sorter *sorter, const struct event *event);
// A begin whose end is known. Of two with the same start, the longer is the parent.
void event_sorter_add_span(struct event_sorter *sorter, const struct event *begin, uint64_t end_ns);
size_t event_sorter_count(const struct event_sorter *sorter);

void event_sorter_emit(struct event_sorter *sorter, struct emitter *out);
