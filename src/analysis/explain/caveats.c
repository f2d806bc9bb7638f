#include "analysis/explain/caveats.h"

#include "base/units.h"
#include "trace/json_fields.h"

enum {
	NOTABLE_SHARE = 10 // One part in so many.
};

static G_GNUC_PRINTF(2, 3) void add(json_t *notes, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *text = g_strdup_vprintf(format, args);
	va_end(args);
	json_array_append_new(notes, text_json(text));
}

static bool has_notable(const json_t *explanation, enum time_kind kind)
{
	uint64_t all_ns = 0, kind_ns = 0;
	size_t i;
	json_t *cause;
	json_array_foreach(json_object_get(explanation, "causes"), i, cause) {
		all_ns += field_count(cause, "ns");
		if (g_str_equal(field_text(cause, "kind"), time_kind_name(kind)) &&
		    !g_str_equal(field_text(cause, "reason"), "unrecorded"))
			kind_ns += field_count(cause, "ns");
	}
	return kind_ns > all_ns / NOTABLE_SHARE;
}

static void add_on_states(json_t *notes, const struct activity *activity, const json_t *explanation)
{
	if (has_notable(explanation, TIME_UNKNOWN) && !activity_has_states(activity))
		add(notes,
		    "The trace has no thread states, so running cannot be told from waiting. `rearview doctor` shows what recording them takes.");
	else if (has_notable(explanation, TIME_UNKNOWN) && !*field_text(explanation, "cut_by"))
		add(notes,
		    "For part of this time, events were lost or thread states were not recorded. `rearview report` counts the losses.");
	if (json_is_true(json_object_get(explanation, "sleeps_unseen")) &&
	    has_notable(explanation, TIME_BLOCKED))
		add(notes,
		    "Only a running thread is sampled, so a sleep is put with the samples around it, which may be in other functions. `rearview profile --wall`, or --source calls, shows where it was.");
	if (activity_has_states(activity) && !activity_has_wakers(activity) &&
	    (has_notable(explanation, TIME_BLOCKED) || has_notable(explanation, TIME_PREEMPTED)))
		add(notes,
		    "Without privilege the kernel does not tell who woke a thread, or which other program had its CPU, and a wait for a CPU after a wakeup counts as blocked. Record as root to see these.");
}

static void add_on_extent(json_t *notes, const struct subject *subject)
{
	uint64_t needed = field_count(subject->hit, "ring_bytes_needed");
	if (g_strcmp0(subject->cut_by, "range") == 0)
		add(notes,
		    "This part of a trace holds only some of the call. A wider --from and --to would hold the rest.");
	else if (subject->cut_by)
		add(notes,
		    "--filter has left out all or part of this call, so what it did then is not known. Record or decode without it.");
	if (!subject->call.start_unseen && !subject->missed_ns)
		return;
	const char *options = field_text(subject->hit, "options_needed");
	if (*options)
		add(notes,
		    "The call began before the thread's history does. Record with %s to hold all of it.",
		    options);
	else if (needed)
		add(notes,
		    "The call began before the thread's history does. Record with --snapshot-size %s to hold all of it.",
		    size_text(needed).text);
	else
		add(notes,
		    "The call began before the thread's history does. Start recording earlier, or with a larger --snapshot-size.");
}

static void add_on_comparison(json_t *notes, const struct subject *subject)
{
	const char *callee = field_text(subject->hit, "tail_call");
	if (*callee)
		add(notes,
		    "The trigger timed %s through its tail call of %s, which the trace shows beside it.",
		    field_text(subject->hit, "function"), callee);
	if (subject->call.sampled)
		add(notes,
		    "Paths come from samples, so their times are estimates, and calls that follow each other look like one. A trigger, or --source calls, times each call.");
	else if (subject->has_typical && !subject->typical->len && !subject->cut_by)
		add(notes, "%s, so the causes rank plain time.",
		    g_str_equal(subject->kind, "interval") ?
			    (*callee ? "Only the length of other calls is known" :
				       "Only the length of other intervals is known") :
			    "The trace holds no other call to compare with (a larger --snapshot-size would)");
}

static void add_on_dropped(json_t *notes, const struct evidence *evidence,
			   const json_t *explanation)
{
	size_t dropped = json_array_size(json_object_get(evidence->notes, "dropped"));
	if (dropped && has_notable(explanation, TIME_CPU))
		add(notes,
		    "To keep to the budget, %s short %s not traced; such time counts as the caller's. --budget none traces them all.",
		    count_text(dropped).text, dropped == 1 ? "function was" : "functions were");
}

json_t *caveats_of(const struct evidence *evidence, const struct subject *subject,
		   const json_t *explanation)
{
	json_t *notes = json_array();
	if (!subject->kind)
		return notes;
	add_on_extent(notes, subject);
	add_on_comparison(notes, subject);
	add_on_states(notes, evidence->activity, explanation);
	add_on_dropped(notes, evidence, explanation);
	return notes;
}
