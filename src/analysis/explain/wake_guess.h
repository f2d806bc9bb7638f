// Guesses wakers from calls, for a trace that has no wakeups: a thread that sleeps in a lock,
// condition or semaphore was probably woken by the thread that released one just before it woke.
#pragma once

#include "analysis/explain/activity.h"

struct wake_guess;

// For sleeps that overlap this time.
struct wake_guess *wake_guess_new(const struct trace *trace, uint64_t from_ns, uint64_t to_ns);
void wake_guess_free(struct wake_guess *guess);

void wake_guess_feed(struct wake_guess *guess, const struct event *events, size_t count);
// Who probably ended that sleep of the thread's; NO_THREAD if the calls leave it in doubt.
uint32_t wake_guess_waker(struct wake_guess *guess, uint32_t thread, const struct stretch *sleep);
