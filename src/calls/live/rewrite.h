// Changing the code of a space whose threads may be running it.
//
// Changes are written as runs of whole pages, made private beforehand, while every thread is
// held. A large set takes several short holds. That is safe, as is being killed between two pages,
// because the changes of any one page are a right program whatever the other pages hold.
#pragma once

#include "calls/live/space.h"

// Embed it as the first member of what the callbacks need.
struct rewrite {
	const GArray *changes; // Of struct text_change, in order of address.
	// Leave out a change whose bytes are not as expected. Otherwise that is a failure.
	bool lenient;
	// Some changes are to trampolines, so no thread may be within a probe.
	bool changes_probes;
	// Where a thread, or a signal frame, that is at `pc` must go on instead. It must be valid
	// before the changes and after any of them.
	uint64_t (*redirect)(struct rewrite *rewrite, uint64_t pc);
};

// May poll.
bool rewrite_text(struct space *space, struct rewrite *rewrite, GError **error);

// Holds and redirects every thread, for a caller that makes the changes itself. Whatever the
// result, space_resume() ends the hold.
bool rewrite_hold(struct space *space, struct rewrite *rewrite, GError **error);
