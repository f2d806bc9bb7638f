// Once the atlas is made, each function is planned by itself, on the assumption that its hops will
// find islands. Those whose hops do not are planned again without them, until all is settled.
#include "calls/x86_64/analysis.h"

#include "calls/plan_policy.h"
#include "calls/x86_64/body.h"
#include "calls/x86_64/islands.h"

enum {
	// After this many rounds a stranded hop costs its function all hops; after twice as many,
	// the module.
	PATIENT_ROUNDS = 4
};

struct outcome {
	struct window *windows; // Last first.
	struct site *sites;
	uint32_t window_count, site_count;
	bool no_hops;
};

struct analysis {
	struct plan *plan;
	const struct plan_options *options;
	struct atlas *atlas;
	struct outcome *outcomes;
	bitmap *no_hops;
	uint32_t loader;
};

static int compare_sites(const void *a, const void *b)
{
	const struct site *left = a, *right = b;
	if (left->offset != right->offset)
		return left->offset < right->offset ? -1 : 1;
	return left->kind - right->kind;
}

// Returns whether there were any.
static bool add_points(const struct analysis *analysis, struct body *body)
{
	const struct text *text = &analysis->plan->text;
	size_t before = body->sites->len;
	for (size_t i = 0; i < analysis->options->point_count; i++) {
		uint64_t offset = analysis->options->points[i] - text->base;
		if (offset < text->size)
			sites_add_point(body, instruction_after_endbr(text, offset));
	}
	return body->sites->len > before;
}

// Covers the sites so far, and the points too if they fit.
static const struct step *cover_with_points(const struct analysis *analysis, struct body *body)
{
	const bitmap *no_hops =
		analysis->outcomes[body->function].no_hops ? NULL : analysis->no_hops;
	size_t count = body->sites->len;
	if (add_points(analysis, body) && !cover_sites(body, no_hops))
		return NULL;
	g_array_set_size(body->sites, count);
	return cover_sites(body, no_hops);
}

static void note_padding(const struct body *body)
{
	for (size_t i = 0; i < body->steps->len; i++) {
		const struct step *step = body_step(body, i);
		uint32_t end = step->offset + step->op.length;
		if (step->padding)
			bit_set_range(body->atlas->spare, end, end + step->padding);
	}
}

static enum reason plan_body(const struct analysis *analysis, struct body *body)
{
	sites_add_entry(body, SITE_AT_ENTRY);
	enum reason reason = sites_add_exits(body);
	if (!reason) {
		note_padding(body);
		analysis->atlas->pieces[body->function].facts |= PIECE_LENDS;
		if (!cover_with_points(analysis, body))
			return REASON_NONE;
		reason = REASON_NO_ROOM_AT_EXIT;
	}
	g_array_set_size(body->sites, 1);
	const struct step *stuck = cover_with_points(analysis, body);
	if (!stuck)
		return reason;
	analysis->atlas->pieces[body->function].facts &= ~PIECE_LENDS;
	return stuck->marks & STEP_LOOP ? REASON_NO_ROOM_AT_LOOP : REASON_NO_ROOM_AT_ENTRY;
}

static void keep_outcome(struct outcome *outcome, struct body *body)
{
	g_array_sort(body->sites, compare_sites);
	outcome->window_count = body->windows->len;
	outcome->windows =
		g_memdup2(body->windows->data, body->windows->len * sizeof(struct window));
	outcome->site_count = body->sites->len;
	outcome->sites = g_memdup2(body->sites->data, body->sites->len * sizeof(struct site));
}

static void clear_outcome(struct outcome *outcome)
{
	g_clear_pointer(&outcome->windows, g_free);
	g_clear_pointer(&outcome->sites, g_free);
	outcome->window_count = outcome->site_count = 0;
}

// Nothing else in the loader is patched, so there is no island for this to hop to.
static void plan_loader_function(struct analysis *analysis, struct body *body)
{
	if (body_decode(body, analysis->loader))
		return;
	sites_add_entry(body, SITE_AT_LOADER);
	if (!cover_sites(body, NULL))
		keep_outcome(&analysis->outcomes[analysis->loader], body);
}

static void plan_one(struct analysis *analysis, struct body *body, uint32_t function)
{
	struct outcome *outcome = &analysis->outcomes[function];
	clear_outcome(outcome);
	g_array_set_size(body->sites, 0);
	if (function == analysis->loader) {
		plan_loader_function(analysis, body);
		return;
	}
	enum reason reason = body_decode(body, function);
	if (!reason)
		reason = depth_measure(body);
	if (!reason)
		reason = plan_body(analysis, body);
	analysis->plan->verdicts[function].reason = reason;
	if (reason_state(reason) != PLAN_SKIPPED)
		keep_outcome(outcome, body);
}

static void plan_batch(void *context, size_t index)
{
	struct analysis *analysis = context;
	const struct batch *batch = &analysis->atlas->batches[index];
	struct body body;
	body_init(&body, analysis->atlas);
	for (uint32_t i = batch->first; i < batch->end; i++) {
		if (!analysis->plan->verdicts[i].reason || i == analysis->loader)
			plan_one(analysis, &body, i);
	}
	body_clear(&body);
}

static void gather_windows(const struct analysis *analysis)
{
	struct plan *plan = analysis->plan;
	g_array_set_size(plan->windows, 0);
	for (size_t i = 0; i < plan->function_count; i++) {
		const struct outcome *outcome = &analysis->outcomes[plan->verdicts[i].owner];
		for (size_t k = outcome->window_count; k-- > 0;) {
			if (piece_holds(&analysis->atlas->pieces[i], outcome->windows[k].offset))
				g_array_append_val(plan->windows, outcome->windows[k]);
		}
	}
}

static void gather_sites(const struct analysis *analysis)
{
	struct plan *plan = analysis->plan;
	for (size_t i = 0; i < plan->function_count; i++) {
		const struct outcome *outcome = &analysis->outcomes[plan->verdicts[i].owner];
		for (size_t k = 0; k < outcome->site_count; k++) {
			const struct site *site = &outcome->sites[k];
			if (piece_holds(&analysis->atlas->pieces[i], site->offset) &&
			    (!k || compare_sites(site - 1, site)))
				g_array_append_val(plan->sites, *site);
		}
	}
}

static void plan_again(struct analysis *analysis, const GArray *hops, bool patient)
{
	for (size_t i = 0; i < hops->len; i++) {
		const struct window *hop = &g_array_index(hops, struct window, i);
		bit_set(analysis->no_hops, hop->offset);
		analysis->outcomes[hop->function].no_hops |= !patient;
	}
	struct body body;
	body_init(&body, analysis->atlas);
	for (size_t i = 0; i < hops->len; i++) {
		const struct window *hop = &g_array_index(hops, struct window, i);
		if (!i || hop[-1].function != hop->function)
			plan_one(analysis, &body, hop->function);
	}
	body_clear(&body);
}

static void settle_hops(struct analysis *analysis)
{
	GArray *windows = analysis->plan->windows;
	for (int round = 0;; round++) {
		g_autoptr(GArray) stranded = g_array_new(false, false, sizeof(struct window));
		gather_windows(analysis);
		islands_place(analysis->atlas, windows, stranded);
		if (!stranded->len)
			return;
		for (size_t i = 0; round >= 2 * PATIENT_ROUNDS && i < windows->len; i++) {
			if (g_array_index(windows, struct window, i).kind == WINDOW_HOP)
				g_array_append_val(stranded,
						   g_array_index(windows, struct window, i));
		}
		plan_again(analysis, stranded, round < PATIENT_ROUNDS);
	}
}

void analysis_run(struct plan *plan, const struct plan_options *options)
{
	if (!plan->function_count)
		return;
	struct analysis analysis = { .plan = plan,
				     .options = options,
				     .loader = policy_loader_function(plan->module) };
	if (analysis.loader != NO_FUNCTION)
		plan->verdicts[analysis.loader].reason = REASON_LOADER;
	g_autoptr(atlas_t) atlas = analysis.atlas = atlas_new(plan);
	sweep_text(atlas);
	references_follow(atlas);
	kinship_settle(atlas);

	g_autofree struct outcome *outcomes = g_new0(struct outcome, plan->function_count);
	g_autofree bitmap *no_hops = bitmap_new(&plan->text);
	analysis.outcomes = outcomes;
	analysis.no_hops = no_hops;
	atlas_each_batch(atlas, plan_batch, &analysis);
	settle_hops(&analysis);
	gather_sites(&analysis);
	for (size_t i = 0; i < plan->function_count; i++) {
		plan->uses_gs |= (atlas->pieces[i].facts & PIECE_USES_GS) != 0;
		clear_outcome(&outcomes[i]);
	}
}
