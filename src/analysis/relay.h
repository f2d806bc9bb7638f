// Hands events to a function on a second thread, so that reading a trace and analysing it overlap.
// A short trace never starts the thread. The function must not read the arguments of instants.
#pragma once

#include <stddef.h>

#include "trace/event.h"

typedef void relay_work(void *context, const struct event *events, size_t count);

struct relay *relay_new(relay_work *work, void *context);
void relay_free(struct relay *relay);

void relay_add(struct relay *relay, const struct event *events, size_t count);
// Returns when all events so far have been worked on. Until the next relay_add(), the caller may
// touch what the function does.
void relay_wait(struct relay *relay);
