// Keeping the slow-down of a space within the budget, by dropping hot, short functions.
#pragma once

#include "calls/live/space.h"

// Looks at the rings if that is due, and returns when it next is. May poll.
uint64_t budget_enforce(struct space *space, uint64_t now_ns);
