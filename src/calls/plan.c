#include "calls/plan.h"

#include "calls/plan_cache.h"
#include "calls/plan_policy.h"
#include "calls/x86_64/analysis.h"
#include "calls/x86_64/instruction.h"

static const struct {
	enum plan_state state;
	const char *text;
} reasons[REASON_COUNT] = {
	[REASON_NONE] = { PLAN_TRACED, NULL },
	[REASON_GO] = { PLAN_SKIPPED, "Go moves its stacks and looks its own code up by address" },
	[REASON_TEXT_RELOCATIONS] = { PLAN_SKIPPED, "the loader rewrites the module's code" },
	[REASON_VDSO] = { PLAN_EXCLUDED, "it is the kernel's code" },
	[REASON_SELF_CHECK] = { PLAN_SKIPPED, "the program checks that this code is unchanged" },
	[REASON_SELF_PATCH] = { PLAN_SKIPPED, "the module is built for XRay to patch" },
	[REASON_NO_TEXT] = { PLAN_SKIPPED, "the module's code is missing, writable or over 1 GB" },
	[REASON_LOADER] = { PLAN_EXCLUDED, "it is in the dynamic loader" },
	[REASON_UNNAMED_IN_LIBC] = { PLAN_EXCLUDED, "it is in libc and has no name" },
	[REASON_PLT] = { PLAN_PART, "it is a linkage stub" },
	[REASON_COLD] = { PLAN_PART, "it is the cold part of another function" },
	[REASON_STACK] = { PLAN_SKIPPED, "it has stack rules of its own" },
	[REASON_SIGNAL_RETURN] = { PLAN_SKIPPED, "it is a signal trampoline" },
	[REASON_RSEQ] = { PLAN_SKIPPED, "it holds a restartable sequence" },
	[REASON_V8] = { PLAN_SKIPPED, "V8 generated it, and runs a copy of it elsewhere" },
	[REASON_OVERLAP] = { PLAN_SKIPPED, "it overlaps another function" },
	[REASON_UNDECODABLE] = { PLAN_SKIPPED, "it does not decode as plain instructions" },
	[REASON_DATA] = { PLAN_SKIPPED, "its bytes are read as data" },
	[REASON_NO_ROOM_AT_ENTRY] = { PLAN_SKIPPED, "its entry has no room for a jump" },
	[REASON_NO_ROOM_AT_LOOP] = { PLAN_SKIPPED, "a loop to its entry has no room for a jump" },
	[REASON_NO_ROOM_AT_EXIT] = { PLAN_ENTRY_ONLY, "an exit has no room for a jump" },
	[REASON_COMPUTED_JUMP] = { PLAN_ENTRY_ONLY, "it computes addresses within itself" },
	[REASON_UNREACHED] = { PLAN_ENTRY_ONLY, "no known path leads to one of its exits" },
	[REASON_INNER_ENTRY] = { PLAN_ENTRY_ONLY, "other code calls into its middle" },
	[REASON_SHARED_FRAME] = { PLAN_ENTRY_ONLY, "it leaves its frame to another function" },
};

enum plan_state reason_state(enum reason reason)
{
	return reasons[reason].state;
}

static const struct site *find_loader_site(const struct plan *plan)
{
	for (size_t i = 0; i < plan->sites->len; i++) {
		const struct site *site = &g_array_index(plan->sites, struct site, i);
		if (site->kind == SITE_AT_LOADER)
			return site;
	}
	return NULL;
}

static void fill(struct plan *plan, const struct plan_options *options)
{
	g_autoptr(plan_cache_t) cache = plan->refusal ? NULL : plan_cache_open(plan, options);
	if (cache && plan_cache_read(cache, plan))
		return;
	for (size_t i = 0; i < plan->function_count; i++)
		plan->verdicts[i] = (struct verdict){ .owner = i,
						      .next_part = NO_FUNCTION,
						      .reason = plan->refusal };
	if (plan->refusal)
		return;
	policy_judge(plan->module, plan->verdicts);
	analysis_run(plan, options);
	if (cache)
		plan_cache_write(cache, plan);
}

struct plan *plan_load(struct module *module, const struct plan_options *options)
{
	static const struct plan_options defaults;
	if (!options)
		options = &defaults;
	struct plan *plan = g_new0(struct plan, 1);
	plan->module = module;
	module_functions(module, &plan->function_count);
	plan->verdicts = g_new0(struct verdict, plan->function_count);
	plan->windows = g_array_new(false, false, sizeof(struct window));
	plan->sites = g_array_new(false, false, sizeof(struct site));
	plan->refusal = text_init(&plan->text, module) ? policy_refusal(module) : REASON_NO_TEXT;
	fill(plan, options);
	plan->loader_site = find_loader_site(plan);
	return plan;
}

void plan_free(struct plan *plan)
{
	if (!plan)
		return;
	text_clear(&plan->text);
	g_free(plan->verdicts);
	g_array_unref(plan->windows);
	g_array_unref(plan->sites);
	g_free(plan);
}

const char *plan_refusal(const struct plan *plan)
{
	return reasons[plan->refusal].text;
}

bool plan_uses_gs(const struct plan *plan)
{
	return plan->uses_gs;
}

struct plan_function plan_function(const struct plan *plan, size_t index)
{
	const struct verdict *verdict = &plan->verdicts[index];
	return (struct plan_function){ .state = reasons[verdict->reason].state,
				       .reason = reasons[verdict->reason].text,
				       .owner = verdict->owner };
}

size_t plan_window_from(const struct plan *plan, uint32_t offset)
{
	size_t low = 0, high = plan->windows->len;
	while (low < high) {
		size_t middle = (low + high) / 2;
		const struct window *window = &g_array_index(plan->windows, struct window, middle);
		if (window->offset + window->length <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

size_t plan_site_from(const struct plan *plan, uint32_t offset)
{
	size_t low = 0, high = plan->sites->len;
	while (low < high) {
		size_t middle = (low + high) / 2;
		if (g_array_index(plan->sites, struct site, middle).offset < offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

GArray *plan_exits(const struct plan *plan, size_t index)
{
	GArray *exits = g_array_new(false, false, sizeof(struct plan_exit));
	size_t count;
	const struct module_function *functions = module_functions(plan->module, &count);
	for (uint32_t piece = index; piece != NO_FUNCTION;
	     piece = plan->verdicts[piece].next_part) {
		uint32_t start = functions[piece].address - plan->text.base;
		for (size_t i = plan_site_from(plan, start); i < plan->sites->len; i++) {
			const struct site *site = &g_array_index(plan->sites, struct site, i);
			if (site->offset - start >= functions[piece].size)
				break;
			struct plan_exit found = { plan->text.base + site->offset,
						   site->kind == SITE_AFTER_END };
			if (site->kind >= SITE_AT_EXIT)
				g_array_append_val(exits, found);
		}
	}
	return exits;
}

const struct site *plan_point_site(const struct plan *plan, uint64_t address)
{
	if (plan->refusal || address - plan->text.base >= plan->text.size)
		return NULL;
	uint32_t offset = instruction_after_endbr(&plan->text, address - plan->text.base);
	for (size_t i = plan_site_from(plan, offset); i < plan->sites->len; i++) {
		const struct site *site = &g_array_index(plan->sites, struct site, i);
		if (site->offset != offset)
			break;
		if (site->kind == SITE_AT_POINT)
			return site;
	}
	return NULL;
}

bool plan_has_point(const struct plan *plan, uint64_t address)
{
	return plan_point_site(plan, address);
}

bool plan_has_loader_probe(const struct plan *plan)
{
	return plan->loader_site;
}
