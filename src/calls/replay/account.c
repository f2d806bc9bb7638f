#include "calls/replay/account.h"

#include <math.h>

#include "base/units.h"
#include "trace/json_fields.h"

enum {
	MOST_NAMED = 5
};

static void say(json_t *notes, const GString *line)
{
	if (!json_is_array(json_object_get(notes, "summary")))
		json_object_set_new(notes, "summary", json_array());
	json_array_append_new(json_object_get(notes, "summary"), text_json(line->str));
}

static void say_coverage(json_t *notes, json_t *coverage)
{
	uint64_t functions = field_count(coverage, "functions"),
		 traced = field_count(coverage, "traced");
	uint64_t modules = field_count(coverage, "modules");
	g_autoptr(GString) line = g_string_new(NULL);
	g_string_printf(line, "Traced %s of %s functions in %s module%s", count_text(traced).text,
			count_text(functions).text, count_text(modules).text,
			modules == 1 ? "" : "s");
	const char *reason, *commonest = NULL;
	json_t *count, *reasons = json_object_get(coverage, "reasons");
	json_object_foreach(reasons, reason, count)
		if (!commonest ||
		    (uint64_t)json_integer_value(count) > field_count(reasons, commonest))
			commonest = reason;
	if (commonest)
		g_string_append_printf(
			line,
			"; %s at the entry only and %s skipped (most often: %s; see rearview functions)",
			count_text(field_count(coverage, "entry_only")).text,
			count_text(field_count(coverage, "skipped")).text, commonest);
	say(notes, g_string_append_c(line, '.'));
}

static void say_cost(json_t *notes, const struct account *account, double call_cost_ns)
{
	g_autoptr(GString) line = g_string_new(NULL);
	g_string_printf(line, "Probes add about %.0f ns a call, %s to the %s calls here",
			call_cost_ns,
			duration_text((uint64_t)(call_cost_ns * (double)account->calls)).text,
			count_text(account->calls).text);
	if (account->stopped_ns)
		g_string_append_printf(line, "; rearview held threads for %s, loading included",
				       duration_text(account->stopped_ns).text);
	say(notes, g_string_append_c(line, '.'));
}

static void say_inferred(json_t *notes, uint64_t count)
{
	if (!count)
		return;
	g_autoptr(GString) line = g_string_new(NULL);
	g_string_printf(
		line,
		"The end of %s call%s is inferred, and marked so: a jump or an exception skipped it, or it has no probe.",
		count_text(count).text, count == 1 ? "" : "s");
	say(notes, line);
}

// In trace time, and once for each function however many processes dropped it.
static json_t *collect_dropped(json_t *raw, uint64_t origin_ns)
{
	json_t *dropped = json_array(), *item;
	g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	size_t i;
	json_array_foreach(raw, i, item) {
		const char *name, *module, *reason;
		json_int_t ns;
		if (json_unpack(item, "{ss ss ss sI}", "name", &name, "module", &module, "reason",
				&reason, "time_ns", &ns) < 0 ||
		    !g_hash_table_add(seen, g_strconcat(name, "@", module, NULL)))
			continue;
		json_object_set_new(item, "time_ns",
				    json_integer(MAX((int64_t)(ns - origin_ns), 0)));
		json_array_append(dropped, item);
	}
	return dropped;
}

static void mark_dropped(struct emitter *out, json_t *dropped)
{
	static const char *const keys[] = { "name", "module", "reason" };
	size_t i;
	json_t *item;
	json_array_foreach(dropped, i, item) {
		struct event_arg args[G_N_ELEMENTS(keys)];
		for (size_t j = 0; j < G_N_ELEMENTS(keys); j++)
			args[j] = (struct event_arg){ keys[j], field_text(item, keys[j]), 0 };
		emit(out, (struct event){ field_count(item, "time_ns"), NO_THREAD,
					  trace_add_name(out->trace, "function dropped"),
					  EVENT_INSTANT, .cpu = NO_CPU,
					  .arg_count = G_N_ELEMENTS(args), .args = args });
	}
}

static void say_dropped(json_t *notes, json_t *dropped, const char *reason, const char *why)
{
	g_autoptr(GString) names = g_string_new(NULL);
	size_t i, count = 0;
	json_t *item;
	json_array_foreach(dropped, i, item)
		if (g_str_equal(field_text(item, "reason"), reason) && count++ < MOST_NAMED)
			g_string_append_printf(names, "%s%s", count > 1 ? ", " : "",
					       field_text(item, "name"));
	if (!count)
		return;
	g_autoptr(GString) line = g_string_new(NULL);
	g_string_printf(line, "Dropped %s function%s %s: %s", count_text(count).text,
			count == 1 ? "" : "s", why, names->str);
	if (count > MOST_NAMED)
		g_string_append_printf(line, " and %s more, which the trace names",
				       count_text(count - MOST_NAMED).text);
	say(notes, g_string_append_c(line, '.'));
}

void account_write(const struct account *account, const struct decode_job *job)
{
	struct trace *trace = job->out->trace;
	json_t *notes = trace_notes(trace),
	       *coverage = json_object_get(account->keeper_notes, "coverage");
	double cost_ns = CLAMP(
		json_number_value(json_object_get(account->keeper_notes, "call_cost_ns")), 0, 1e6);
	if (field_count(coverage, "functions")) {
		json_object_set(notes, "coverage", coverage);
		json_object_set_new(notes, "call_cost_ns", json_integer(lround(cost_ns)));
		say_coverage(notes, coverage);
		say_cost(notes, account, cost_ns);
	}
	say_inferred(notes, account->inferred_ends);
	json_t *dropped =
		collect_dropped(json_object_get(account->keeper_notes, "dropped"), job->origin_ns);
	json_object_set_new(notes, "dropped", dropped);
	mark_dropped(job->out, dropped);
	say_dropped(notes, dropped, "budget", "to keep within the budget");
	say_dropped(notes, dropped, "fault", "so that a handler sees a fault at its own address");

	uint64_t forgotten = field_count(account->keeper_notes, "forgotten_threads");
	if (forgotten) {
		json_object_set_new(notes, "forgotten_threads", json_integer(forgotten));
		trace_warn(
			trace,
			"the %s threads that ended first are not in the trace; a larger --max-memory keeps more",
			count_text(forgotten).text);
	}
	if (account->lost_slots)
		trace_warn(trace,
			   "%s events were lost, because rearview did not run for over a second",
			   count_text(account->lost_slots).text);
	if (account->bad_slots)
		trace_warn(
			trace,
			"%s events made no sense and are left out; the program may have written to its rings",
			count_text(account->bad_slots).text);
}
