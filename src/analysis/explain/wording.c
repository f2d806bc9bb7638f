// Puts an explanation's JSON into words.
#include <string.h>

#include "analysis/explain.h"
#include "base/units.h"
#include "trace/json_fields.h"

enum {
	MOST_CAUSES = 8,
	LEAST_SHARE = 100, // One part in so many, to get a line.
	PATH_HEAD = 2,
	PATH_TAIL = 4,
	MOST_NAME_CHARACTERS = 80,
	MOST_THREADS = 16,
	MOST_FRAMES = 24,
};

#define INDENT "                " // To where a cause's words begin.

static bool is(const json_t *object, const char *key, const char *value)
{
	return g_str_equal(field_text(object, key), value);
}

static bool flag(const json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}

static struct short_text time_of(const json_t *object, const char *key)
{
	return duration_text(field_count(object, key));
}

// On one line, and not so long that it hides the rest.
static void append_name(GString *out, const char *name)
{
	g_autofree char *printable = text_printable(name);
	if (g_utf8_strlen(printable, -1) <= MOST_NAME_CHARACTERS) {
		g_string_append(out, printable);
		return;
	}
	const char *end = g_utf8_offset_to_pointer(printable, MOST_NAME_CHARACTERS);
	g_string_append(g_string_append_len(out, printable, end - printable), "...");
}

static const char *name_at(const json_t *path, size_t index)
{
	const char *name = json_string_value(json_array_get(path, index));
	return name ? name : "";
}

// `kept` is an index that stays, even in the middle of a long path.
static void append_path(GString *out, const json_t *path, size_t first, size_t kept)
{
	size_t count = json_array_size(path);
	bool is_long = count > first + PATH_HEAD + PATH_TAIL + 1, skipping = false;
	for (size_t i = first; i < count; i++) {
		bool skip = is_long && i >= first + PATH_HEAD && i + PATH_TAIL < count && i != kept;
		if (!(skip && skipping))
			append_name(g_string_append(out, i > first ? " > " : ""),
				    skip ? "..." : name_at(path, i));
		skipping = skip;
	}
}

// Where a thread's own code begins, after what starts every thread.
static size_t past_start_up(const json_t *path, size_t otherwise)
{
	for (size_t i = 0; i < json_array_size(path); i++) {
		if (g_str_equal(name_at(path, i), "main"))
			return i;
		if (g_str_equal(name_at(path, i), "start_thread") && i + 1 < json_array_size(path))
			return i + 1;
	}
	return otherwise;
}

static void append_thread(GString *out, const json_t *object, const char *name_key)
{
	append_name(g_string_append_c(out, '"'), field_text(object, name_key));
	g_string_append_printf(out, "\" (%zu)", (size_t)field_count(object, "tid"));
}

static const char *kind_words(const json_t *object, const char *key)
{
	static const char *const words[][2] = {
		{ "cpu", "running" },
		{ "blocked", "blocked" },
		{ "preempted", "waiting for a CPU" },
		{ "throttled", "throttled by the container's CPU limit" },
		{ "tracer", "stopped by rearview" },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(words); i++) {
		if (is(object, key, words[i][0]))
			return words[i][1];
	}
	return "running or waiting";
}

static void append_culprits(GString *out, const json_t *by, bool on_cause_line)
{
	for (; json_is_object(by); by = json_object_get(by, "by"), on_cause_line = false) {
		const json_t *path = json_object_get(by, "path");
		bool had_cpu = json_object_get(by, "cpu");
		if (on_cause_line && had_cpu)
			g_string_append(out, ", held by ");
		else if (had_cpu)
			g_string_append_printf(out, "\n" INDENT "CPU %zu was held by ",
					       (size_t)field_count(by, "cpu"));
		else
			g_string_append_printf(out, "\n" INDENT "%swoken by ",
					       flag(by, "guessed") ? "probably " : "");
		append_thread(out, by, "name");
		if (had_cpu && !json_array_size(path))
			continue;
		g_string_append_printf(out, ", which spent %s", time_of(by, "ns").text);
		if (!(is(by, "kind", "cpu") || is(by, "kind", "unknown")) || !json_array_size(path))
			g_string_append_printf(out, " %s", kind_words(by, "kind"));
		if (json_array_size(path))
			append_path(g_string_append(out, " in "), path, past_start_up(path, 0), 0);
	}
}

static void append_reason(GString *out, const json_t *cause)
{
	const json_t *path = json_object_get(cause, "path");
	uint64_t calls = field_count(cause, "calls");
	double typical = json_number_value(json_object_get(cause, "typical_calls"));
	if (is(cause, "reason", "new_path") || is(cause, "reason", "more_calls"))
		append_name(g_string_append(out, "\n" INDENT),
			    name_at(path, field_count(cause, "reason_depth")));
	if (is(cause, "reason", "new_path") && calls == 1)
		g_string_append(out, " is not called there in a typical call");
	else if (is(cause, "reason", "new_path"))
		g_string_append_printf(out, " was called %s times, and typically is not",
				       count_text(calls).text);
	else if (is(cause, "reason", "more_calls"))
		g_string_append_printf(out, " was called %s times, against %.*f typically",
				       count_text(calls).text,
				       typical < 10 && typical != (int)typical, typical);
	size_t i;
	json_t *part;
	json_array_foreach(json_object_get(cause, "within"), i, part) {
		g_string_append_printf(out, "%s%s in ", i ? ", " : "\n" INDENT "of which ",
				       time_of(part, "ns").text);
		append_name(out, field_text(part, "name"));
	}
}

static void append_place(GString *out, const json_t *explanation, const json_t *cause)
{
	const json_t *path = json_object_get(cause, "path");
	bool is_call = is(explanation, "subject", "call") || is(explanation, "subject", "samples");
	const char *in = is(cause, "kind", "blocked") && flag(explanation, "sleeps_unseen") ?
				 " near " :
				 " in ";
	if (is(cause, "reason", "scattered")) {
		g_string_append(out, " in many places");
	} else if (json_array_size(path) > 1) {
		append_path(g_string_append(out, in), path, is_call ? 1 : past_start_up(path, 1),
			    field_count(cause, "reason_depth"));
	} else if (is_call) {
		append_name(g_string_append(out, in), name_at(path, 0));
		g_string_append(out,
				flag(explanation, "sampled") || *field_text(explanation, "cut_by") ?
					"" :
					" itself");
	}
}

static void append_cause(GString *out, const json_t *explanation, const json_t *cause)
{
	const json_t *by = json_object_get(cause, "by");
	if (is(cause, "reason", "unrecorded")) {
		g_string_append(out, *field_text(explanation, "cut_by") ?
					     "left out of this trace" :
					     "before the thread's history begins");
	} else if (is(cause, "reason", "probes")) {
		g_string_append(out, "rearview's own probes");
		if (json_array_size(json_object_get(cause, "path")) > 1)
			append_place(g_string_append(out, ", mostly"), explanation, cause);
	} else if (is(cause, "kind", "preempted") && json_object_get(cause, "cpu")) {
		g_string_append_printf(out, "waiting for CPU %zu",
				       (size_t)field_count(json_is_object(by) ? by : cause, "cpu"));
	} else {
		g_string_append(out, kind_words(cause, "kind"));
		if (is(cause, "state", "uninterruptible"))
			g_string_append(out, " (uninterruptibly, as on a disk)");
		else if (is(cause, "state", "stopped"))
			g_string_append(out, " (stopped by a signal or a tracer)");
		if (!is(cause, "kind", "throttled"))
			append_place(out, explanation, cause);
		if (field_count(cause, "waits") > 1 && is(cause, "kind", "blocked"))
			g_string_append_printf(out, ", %s times",
					       count_text(field_count(cause, "waits")).text);
		else if (is(cause, "reason", "slower") && is(cause, "kind", "cpu"))
			g_string_append(out, ", for longer than is typical");
	}
	append_culprits(out, by, true);
	if (!json_is_object(by))
		append_reason(out, cause);
}

static void append_amount(GString *out, uint64_t ns, uint64_t whole_ns)
{
	struct short_text time = duration_text(ns);
	g_string_append_printf(out, "%*s%s %3.0f%%  ",
			       (int)MAX(9 - g_utf8_strlen(time.text, -1), 0), "", time.text,
			       100.0 * (double)ns / (double)MAX(whole_ns, 1));
}

static void append_causes(GString *out, const json_t *explanation)
{
	uint64_t whole_ns = field_count(explanation, "duration_ns"), rest_ns = 0;
	uint64_t usual_ns = field_count(explanation, "usual_ns");
	size_t i;
	json_t *cause;
	json_array_foreach(json_object_get(explanation, "causes"), i, cause) {
		uint64_t ns = field_count(cause, "ns");
		if (i >= MOST_CAUSES || (i && ns < whole_ns / LEAST_SHARE)) {
			rest_ns += ns;
			continue;
		}
		append_amount(out, ns, whole_ns);
		append_cause(out, explanation, cause);
		g_string_append_c(out, '\n');
	}
	if (rest_ns > whole_ns / LEAST_SHARE) {
		append_amount(out, rest_ns, whole_ns);
		g_string_append(out, "smaller causes\n");
	}
	if (usual_ns > whole_ns / LEAST_SHARE) {
		append_amount(out, usual_ns, whole_ns);
		g_string_append(out, "as in a typical call\n");
	}
}

static void append_headline(GString *out, const json_t *explanation)
{
	struct short_text time = time_of(explanation, "duration_ns");
	if (is(explanation, "subject", "wait") || is(explanation, "subject", "thread")) {
		append_thread(out, explanation, "thread");
		g_string_append_printf(out,
				       is(explanation, "subject", "wait") ?
					       " waited %s for a CPU\n" :
					       " has the most samples; its %s went to\n",
				       time.text);
		return;
	}
	if (!flag(explanation, "stands_out"))
		g_string_append(out, "nothing stands out: ");
	append_name(out, field_text(explanation, "function"));
	const char *verb = is(explanation, "subject", "samples") ? "was on the stack for about" :
			   flag(explanation, "unfinished")	 ? "had not returned after" :
			   flag(explanation, "at_least")	 ? "took at least" :
								   "took";
	g_string_append_printf(out, " %s %s", verb, time.text);
	const char *noun = is(explanation, "subject", "interval") ? "interval" : "call";
	if (!json_is_null(json_object_get(explanation, "typical_ns")))
		g_string_append_printf(out, "; a typical %s takes %s (%s %ss)", noun,
				       time_of(explanation, "typical_ns").text,
				       count_text(field_count(explanation, "calls")).text, noun);
	else if (!is(explanation, "subject", "samples"))
		g_string_append_printf(out, "; there is no other %s to compare it with", noun);
	g_string_append_c(out, '\n');
}

static void append_frames(GString *out, const json_t *thread)
{
	const json_t *stack = json_object_get(thread, "stack");
	size_t count = json_array_size(stack), shown = MIN(count, MOST_FRAMES);
	for (size_t i = count; i > count - shown; i--) {
		const json_t *frame = json_array_get(stack, i - 1);
		append_name(g_string_append(out, i == count ? "    in " : "  from "),
			    field_text(frame, "name"));
		if (*field_text(frame, "file")) {
			g_autofree char *file = g_path_get_basename(field_text(frame, "file"));
			append_name(g_string_append(out, " ("), file);
			g_string_append_printf(out, ":%zu)", (size_t)field_count(frame, "line"));
		}
		// A bound that a callee has given says nothing new.
		const json_t *callee = json_array_get(stack, i);
		bool repeated =
			flag(frame, "at_least") && flag(callee, "at_least") &&
			field_count(frame, "duration_ns") == field_count(callee, "duration_ns");
		if (field_count(frame, "duration_ns") && !repeated)
			g_string_append_printf(out, ", for %s%s",
					       flag(frame, "at_least") ? "at least " : "",
					       time_of(frame, "duration_ns").text);
		g_string_append_c(out, '\n');
	}
	if (field_count(thread, "depth") > shown)
		g_string_append_printf(out, "  from %s more\n",
				       count_text(field_count(thread, "depth") - shown).text);
}

static void append_last_calls(GString *out, const json_t *calls)
{
	size_t count = json_array_size(calls);
	for (size_t i = 0, repeats; i < count; i += repeats) {
		const char *name = field_text(json_array_get(calls, i), "name");
		for (repeats = 1;
		     i + repeats < count && is(json_array_get(calls, i + repeats), "name", name);)
			repeats++;
		append_name(
			g_string_append(out, i ? ", " : "  last calls to return, oldest first: "),
			name);
		if (repeats > 1)
			g_string_append_printf(out, " (%zu times)", repeats);
	}
	if (count)
		g_string_append_c(out, '\n');
}

static void append_stacks(GString *out, const json_t *explanation)
{
	const json_t *stacks = json_object_get(explanation, "stacks");
	size_t count = json_array_size(stacks);
	if (count) {
		append_name(g_string_append(out, out->len ? "\nWhere each thread was when " :
							    "Where each thread was when "),
			    field_text(explanation, "ending"));
		g_string_append(out, ":\n");
	}
	for (size_t k = 0; k < MIN(count, MOST_THREADS); k++) {
		const json_t *thread = json_array_get(stacks, k);
		append_thread(g_string_append_c(out, '\n'), thread, "name");
		if (!is(thread, "state", "unknown"))
			g_string_append_printf(out, ", %s for %s", kind_words(thread, "state"),
					       time_of(thread, "state_ns").text);
		if (field_count(thread, "sample_age_ns"))
			g_string_append_printf(out, "; last sampled %s earlier",
					       time_of(thread, "sample_age_ns").text);
		append_frames(g_string_append_c(out, '\n'), thread);
		append_last_calls(out, json_object_get(thread, "last_calls"));
	}
	if (count > MOST_THREADS)
		g_string_append_printf(
			out, "\n... and %s more threads (--thread picks; --json has all)\n",
			count_text(count - MOST_THREADS).text);
}

static void append_subject(GString *out, const json_t *explanation)
{
	append_headline(out, explanation);
	append_causes(out, explanation);
	append_thread(g_string_append(out, "On thread "), explanation, "thread");
	g_string_append_printf(out, ", %.3f ms into the trace.\n",
			       (double)field_count(explanation, "start_ns") / 1e6);
	const json_t *notes = json_object_get(explanation, "notes");
	for (size_t i = 0; i < json_array_size(notes); i++)
		g_string_append_printf(out, "%s\n", name_at(notes, i));
}

char *explanation_text(const json_t *explanation)
{
	GString *out = g_string_new(NULL);
	bool has_subject = *field_text(explanation, "subject");
	bool crashed = flag(explanation, "crashed") &&
		       json_array_size(json_object_get(explanation, "stacks"));
	// After a crash, or in a hang, the stacks are the answer.
	bool stacks_first = crashed || !has_subject;
	if (stacks_first)
		append_stacks(out, explanation);
	if (out->len && (has_subject || !crashed))
		g_string_append_c(out, '\n');
	if (has_subject)
		append_subject(out, explanation);
	else if (!crashed)
		g_string_append(
			out,
			"nothing stands out: no call took much longer than its function usually does\n"
			"--function NAME explains that function's slowest call, and `rearview report` shows where the time went.\n");
	if (!stacks_first)
		append_stacks(out, explanation);
	return g_string_free(out, false);
}
