// Which calls take far longer than their function usually does.
#pragma once

#include "analysis/explain/subject.h"

// How long a `fraction` of the other whole calls of the same function take at most. False if
// there are none.
bool others_quantile(const struct evidence *evidence, const struct call *call, double fraction,
		     uint64_t *ns);
// `asked_about` lowers the bar, for a function that the user named.
bool call_stands_out(const struct evidence *evidence, const struct call *call, bool asked_about);

// Up to `most` calls that stand out and do not overlap, the most unusual first. Of nested ones
// it takes the outermost, whose explanation leads to the others.
GArray *unusual_calls(const struct evidence *evidence, size_t most);
