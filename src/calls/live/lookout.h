// A thread that looks after the rings' headers while the keeper sleeps or is busy. It renews the
// lease that lets probes wait, which so lapses only if the keeper dies. And it wakes the keeper
// when a probe rings the bell, which is a futex and so cannot be polled beside descriptors.
#pragma once

#include "base/error.h"
#include "calls/ring.h"

// Sets one of a header's futexes, and wakes the probe that waits on it.
void ring_wake(uint32_t *futex, uint32_t value);

struct lookout *lookout_new(GError **error);
void lookout_free(struct lookout *lookout);

// The header must stay mapped from the one call to the other.
void lookout_add(struct lookout *lookout, struct ring_header *header);
void lookout_remove(struct lookout *lookout, struct ring_header *header);

// Whether a bell has rung since the last call. Ask after the last wait for the target, since any
// of them may have used up the wake-up.
bool lookout_heard(struct lookout *lookout);
