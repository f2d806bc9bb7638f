// Warns of watched functions that are inlined too. Finding out takes DWARF, so a thread does it
// while the recording runs.
#pragma once

#include "record/survey.h"

// NULL if no thread can be had. The triggers outlive it.
struct inlining *inlining_start(const struct survey *survey, const struct triggers *triggers);
// Reports what has been found by now. These two accept NULL.
void inlining_report(struct inlining *inlining, struct outbox *outbox);
// Waits for the rest, reports it, and frees.
void inlining_finish(struct inlining *inlining, struct outbox *outbox);
