// Says why a call was slow, as the JSON of `rearview explain`. It only reads the trace.
#pragma once

#include "trace/range.h"

// Gives the events, several times over. An implementation embeds this as its first member.
struct event_feed {
	// Sends at least every event that matters to the range, with calls whole; all will do. The
	// trace's tables and notes are complete after the first run.
	bool (*run)(struct event_feed *feed, const struct range *range, struct sink *sink,
		    GError **error);
};

// One call, as a viewer knows it. Of calls with the same times, the outermost of that function.
struct call_place {
	uint32_t thread, function;
	uint64_t start_ns, duration_ns;
};

// The subject is `call`; else the slowest call of `function`; else the slowest call or interval
// that fired a trigger; else the most unusual call.
struct explain_options {
	struct range range; // Where to look for it. Typical calls come from the whole trace.
	const struct call_place *call; // May be NULL.
	const char *function; // May be NULL.
	uint32_t rank; // 2 takes the second instead, and so on. 0 is 1.
};

// Fails if there is no such call. A trace in which nothing stands out is no failure.
json_t *explain(const struct trace *trace, struct event_feed *feed,
		const struct explain_options *options, GError **error);

// The explanation in words, as lines that each end in a newline. Names may hold any characters.
char *explanation_text(const json_t *explanation);
