// A jump has one probe for all watches, so whether it is followed must not depend on which asks.
#include "calls/live/tails.h"

#include "source/tail_call.h"
#include "symbols/pattern.h"

enum {
	MOST_CALLEES = 256 // The budget can drop none of them.
};

struct tails {
	struct unit *unit;
	const struct source_options *options;
	struct source_host *host;
	GHashTable *callees, *jumps; // Those that are followed.
	bool *allowed; // For each function, whether --skip leaves it. Made at the first need.
};

struct tails *tails_new(struct unit *unit, const struct source_options *options,
			struct source_host *host)
{
	struct tails *tails = g_new(struct tails, 1);
	*tails = (struct tails){ unit, options, host, g_hash_table_new(NULL, NULL),
				 .jumps = g_hash_table_new(NULL, NULL) };
	return tails;
}

void tails_free(struct tails *tails)
{
	if (!tails)
		return;
	g_hash_table_unref(tails->callees);
	g_hash_table_unref(tails->jumps);
	g_free(tails->allowed);
	g_free(tails);
}

static bool is_skipped(struct tails *tails, size_t index)
{
	if (!tails->allowed) {
		g_autoptr(selection_t) selection = selection_new(NULL, tails->options->skip, NULL);
		tails->allowed = selection_apply(selection, tails->unit->module);
	}
	return !tails->allowed[index];
}

// Why the function cannot be watched as a callee, or NULL.
static const char *admit_callee(struct tails *tails, const struct module_function *callee)
{
	size_t index = callee - tails->unit->functions;
	struct plan_function planned = plan_function(tails->unit->plan, index);
	if (planned.state != PLAN_TRACED)
		return planned.reason;
	if (is_skipped(tails, index))
		return "--skip leaves it out";
	if (g_hash_table_size(tails->callees) < MOST_CALLEES)
		g_hash_table_add(tails->callees, (void *)callee);
	return g_hash_table_contains(tails->callees, callee) ? NULL :
							       "too many are followed already";
}

static void follow_exits(struct tails *tails, const struct module_function *from,
			 GPtrArray *reached, GArray *unfollowed)
{
	struct unit *unit = tails->unit;
	g_autoptr(GArray) exits = plan_exits(unit->plan, from - unit->functions);
	for (size_t i = 0; i < exits->len; i++) {
		struct plan_exit way = g_array_index(exits, struct plan_exit, i);
		struct tail_call call = { from, .name = "the next function",
					  .obstacle = "it runs on into that" };
		if (!way.runs_on && !tail_call_at(unit->module, from, way.address, &call))
			continue;
		if (call.callee)
			call.obstacle = admit_callee(tails, call.callee);
		if (call.obstacle) {
			g_array_append_val(unfollowed, call);
			continue;
		}
		struct image_tail_call jump = { way.address, call.callee - unit->functions };
		if (g_hash_table_add(tails->jumps, GSIZE_TO_POINTER(way.address)))
			g_array_append_val(unit->tail_calls, jump);
		if (!g_ptr_array_find(reached, call.callee, NULL))
			g_ptr_array_add(reached, (void *)call.callee);
	}
}

GPtrArray *tails_follow(struct tails *tails, const struct module_function *watched)
{
	GPtrArray *reached = g_ptr_array_new();
	g_autoptr(GArray) unfollowed = g_array_new(false, false, sizeof(struct tail_call));
	g_ptr_array_add(reached, (void *)watched);
	for (size_t i = 0; i < reached->len; i++)
		follow_exits(tails, reached->pdata[i], reached, unfollowed);
	tail_calls_warn(tails->host, tails->unit->module, watched, unfollowed);
	return reached;
}
