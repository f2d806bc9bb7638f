// Hands events to a function on a second thread, so that reading a trace and analysing it overlap.
// A short trace never starts the thread. The function must not read the arguments of instants.
//
// formats/handoff.h is for blocks that each take far longer than waking a thread. These events come
// in small pieces, so here each side spins for a while before it sleeps.
#pragma once

#include <stddef.h>

#include "trace/event.h"

typedef void conveyor_work(void *context, const struct event *events, size_t count);

struct conveyor *conveyor_new(conveyor_work *work, void *context);
void conveyor_free(struct conveyor *conveyor);

void conveyor_add(struct conveyor *conveyor, const struct event *events, size_t count);
// Returns when all events so far have been worked on. Until the next conveyor_add(), the caller may
// touch what the function does.
void conveyor_wait(struct conveyor *conveyor);
