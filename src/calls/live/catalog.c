#include "calls/live/catalog.h"

#include "base/parallel.h"
#include "calls/live/tails.h"
#include "calls/ring.h"
#include "source/place_check.h"

enum {
	MOST_PLANNERS = 4 // Each has helpers of its own.
};

struct catalog {
	const struct source_options *options;
	struct source_host *host;
	struct selection *selection;
	GMutex lock; // Of `units` and `next_id`, which only one thread changes.
	GPtrArray *units; // In order of id.
	GArray *watchers; // By id. Reaches only as far as the last one that is watched.
	uint32_t next_id;
	uint64_t placed, refused; // The watches that some place has served, and has not.
};

static void unit_free(struct unit *unit)
{
	plan_free(unit->plan);
	module_unref(unit->module);
	g_free(unit->selection);
	g_free(unit->patched);
	g_array_unref(unit->points);
	g_array_unref(unit->tail_calls);
	g_free(unit);
}

struct catalog *catalog_new(const struct source_options *options, struct source_host *host,
			    GError **error)
{
	if (options->watch_count > MOST_WATCHES) {
		g_set_error(error, REARVIEW_ERROR, ERROR_USAGE,
			    "the triggers watch %zu places; at most %d are possible",
			    options->watch_count, MOST_WATCHES);
		return NULL;
	}
	struct selection *selection = selection_new(options->only, options->skip, error);
	if (!selection)
		return NULL;
	struct catalog *catalog = g_new(struct catalog, 1);
	*catalog = (struct catalog){
		.options = options,
		.host = host,
		.selection = selection,
		.units = g_ptr_array_new_with_free_func((GDestroyNotify)unit_free),
		.watchers = g_array_new(false, true, sizeof(struct watchers)),
		.next_id = FIRST_FUNCTION_ID,
	};
	g_mutex_init(&catalog->lock);
	return catalog;
}

void catalog_free(struct catalog *catalog)
{
	if (!catalog)
		return;
	selection_free(catalog->selection);
	g_ptr_array_unref(catalog->units);
	g_array_unref(catalog->watchers);
	g_mutex_clear(&catalog->lock);
	g_free(catalog);
}

// A place in the module at hand, and the watch that wants it.
struct wanted_place {
	struct watch_place place;
	size_t watch;
	bool is_point;
};

// `found` gets the places of each watch.
static GArray *find_wanted(const struct source_options *options, struct module *module,
			   bool is_main, GPtrArray *found)
{
	GArray *all = g_array_new(false, false, sizeof(struct wanted_place));
	for (size_t i = 0; i < options->watch_count; i++) {
		GArray *places = watch_resolve(options->watches[i], module, is_main);
		g_ptr_array_add(found, places);
		for (size_t j = 0; j < places->len; j++) {
			struct wanted_place wanted = { g_array_index(places, struct watch_place, j),
						       i,
						       options->watches[i]->kind !=
							       WATCH_FUNCTION };
			g_array_append_val(all, wanted);
		}
	}
	return all;
}

static struct plan *load_plan(struct module *module, const GArray *wanted)
{
	g_autofree uint64_t *points = g_new(uint64_t, wanted->len);
	struct plan_options options = { .points = points };
	for (size_t i = 0; i < wanted->len; i++)
		if (g_array_index(wanted, struct wanted_place, i).is_point)
			points[options.point_count++] =
				g_array_index(wanted, struct wanted_place, i).place.address;
	return plan_load(module, &options);
}

static void add_watcher(struct catalog *catalog, uint32_t id, size_t watch, bool exits)
{
	if (catalog->watchers->len <= id)
		g_array_set_size(catalog->watchers, id + 1);
	struct watchers *watchers = &g_array_index(catalog->watchers, struct watchers, id);
	watchers->entries |= UINT64_C(1) << watch;
	watchers->exits |= (uint64_t)exits << watch;
	catalog->placed |= UINT64_C(1) << watch;
}

static uint32_t point_id(struct catalog *catalog, struct unit *unit, uint64_t address)
{
	for (size_t i = 0; i < unit->points->len; i++)
		if (g_array_index(unit->points, struct image_point, i).address == address)
			return g_array_index(unit->points, struct image_point, i).site >> 1;
	struct image_point point = { address, catalog->next_id << 1 };
	g_array_append_val(unit->points, point);
	return catalog->next_id++;
}

static void watch_place(struct catalog *catalog, struct unit *unit,
			const struct wanted_place *wanted)
{
	const struct watch *watch = catalog->options->watches[wanted->watch];
	size_t index = wanted->place.function - unit->functions;
	struct plan_function planned = plan_function(unit->plan, index);
	bool has_exits = planned.state == PLAN_TRACED;
	bool possible = has_exits || (planned.state == PLAN_ENTRY_ONLY && !watch->needs_exits);
	g_autoptr(GError) error = NULL;
	if (!place_check(watch, unit->module, &wanted->place, &error)) {
		source_warn(catalog->host, "%s", error->message);
		catalog->refused |= UINT64_C(1) << wanted->watch;
	} else if (wanted->is_point && plan_has_point(unit->plan, wanted->place.address)) {
		add_watcher(catalog, point_id(catalog, unit, wanted->place.address), wanted->watch,
			    false);
	} else if (!wanted->is_point && possible) {
		unit->selection[index] |= IMAGE_WATCH | IMAGE_TRACE;
		add_watcher(catalog, unit->first_id + index, wanted->watch,
			    watch->exits && has_exits);
	} else {
		// A point in a function that has probes lacks only room.
		bool has_reason = planned.reason &&
				  !(wanted->is_point &&
				    (planned.state == PLAN_ENTRY_ONLY || planned.owner != index));
		source_warn(catalog->host,
			    "cannot watch %s in %s, because %s; try a caller, or --source sample",
			    watch->text, module_function_name(unit->module, wanted->place.function),
			    has_reason ? planned.reason : "there is no room for a probe");
		catalog->refused |= UINT64_C(1) << wanted->watch;
	}
}

static void watch_callee(struct catalog *catalog, struct unit *unit,
			 const struct module_function *callee, size_t watch)
{
	size_t index = callee - unit->functions;
	uint32_t id = unit->first_id + index;
	if (catalog_watchers(catalog, id).entries >> watch & 1)
		return;
	unit->selection[index] |= IMAGE_WATCH | IMAGE_TRACE;
	add_watcher(catalog, id, watch, true);
	struct watchers *watchers = &g_array_index(catalog->watchers, struct watchers, id);
	watchers->as_callee |= UINT64_C(1) << watch;
	watchers->name = g_intern_string(module_function_name(unit->module, callee));
}

// Comes after every watch_place(), since a callee may be one of the watch's own places.
static void watch_callees(struct catalog *catalog, struct unit *unit, const GArray *all)
{
	g_autoptr(tails_t) tails = tails_new(unit, catalog->options, catalog->host);
	for (size_t i = 0; i < all->len; i++) {
		const struct wanted_place *wanted = &g_array_index(all, struct wanted_place, i);
		uint32_t id = unit->first_id + (wanted->place.function - unit->functions);
		if (!(catalog_watchers(catalog, id).exits >> wanted->watch & 1))
			continue;
		g_autoptr(GPtrArray) reached = tails_follow(tails, wanted->place.function);
		for (size_t j = 0; j < reached->len; j++)
			watch_callee(catalog, unit, reached->pdata[j], wanted->watch);
	}
}

// A unit that has no ids yet.
struct draft {
	const struct catalog *catalog;
	struct arrival arrival;
	struct unit *unit;
	GArray *wanted; // NULL if nothing in it can be watched.
	GPtrArray *places; // For each watch, what watch_resolve() gave.
};

static void plan_draft(void *drafts, size_t index)
{
	struct draft *draft = (struct draft *)drafts + index;
	const struct catalog *catalog = draft->catalog;
	struct module *module = draft->arrival.module;
	struct unit *unit = draft->unit = g_new(struct unit, 1);
	*unit = (struct unit){ .module = module_ref(module),
			       .points = g_array_new(false, false, sizeof(struct image_point)),
			       .tail_calls =
				       g_array_new(false, false, sizeof(struct image_tail_call)) };
	draft->places = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
	bool patches = !catalog->options->stacks_only;
	if (patches && module_info(module)->is_vdso)
		return;
	g_autoptr(GArray) wanted =
		find_wanted(catalog->options, module, draft->arrival.is_main, draft->places);
	uint64_t address;
	if (!wanted->len && !selection_allows_module(catalog->selection, module) &&
	    !module_symbol_address(module, "_dl_debug_state", &address))
		return;
	unit->functions = module_functions(module, &unit->function_count);
	g_autofree bool *selected = selection_apply(catalog->selection, module);
	unit->selection = g_new(uint8_t, unit->function_count + 1);
	unit->patched = g_new0(uint8_t, unit->function_count + 1);
	for (size_t i = 0; i < unit->function_count; i++)
		unit->selection[i] = selected[i] ? IMAGE_TRACE : 0;
	if (patches) {
		unit->plan = load_plan(module, wanted);
		draft->wanted = g_steal_pointer(&wanted);
	}
}

static void admit(struct catalog *catalog, struct draft *draft)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&catalog->lock);
	struct unit *unit = draft->unit;
	unit->first_id = catalog->next_id;
	catalog->next_id += unit->function_count;
	g_ptr_array_add(catalog->units, unit);
	g_autoptr(GArray) wanted = g_steal_pointer(&draft->wanted);
	g_autoptr(GPtrArray) places = g_steal_pointer(&draft->places);
	for (size_t i = 0; wanted && i < places->len; i++)
		places_warn(catalog->host, catalog->options->watches[i], unit->module,
			    places->pdata[i]);
	for (size_t i = 0; wanted && i < wanted->len; i++)
		watch_place(catalog, unit, &g_array_index(wanted, struct wanted_place, i));
	if (wanted)
		watch_callees(catalog, unit, wanted);
}

void catalog_add(struct catalog *catalog, const struct arrival *arrivals, size_t count)
{
	g_autofree struct draft *drafts = g_new(struct draft, count);
	size_t fresh = 0;
	for (size_t i = 0; i < count; i++) {
		bool known = catalog_unit(catalog, arrivals[i].module);
		for (size_t k = 0; k < fresh; k++)
			known |= drafts[k].arrival.module == arrivals[i].module;
		if (!known)
			drafts[fresh++] = (struct draft){ catalog, .arrival = arrivals[i] };
	}
	if (fresh)
		parallel_run(fresh, MIN(fresh - 1, MOST_PLANNERS - 1), plan_draft, drafts);
	for (size_t i = 0; i < fresh; i++)
		admit(catalog, &drafts[i]);
}

const struct unit *catalog_unit(const struct catalog *catalog, const struct module *module)
{
	for (size_t i = 0; i < catalog->units->len; i++)
		if (((struct unit *)catalog->units->pdata[i])->module == module)
			return catalog->units->pdata[i];
	return NULL;
}

uint32_t catalog_id_limit(struct catalog *catalog)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&catalog->lock);
	return catalog->next_id;
}

const struct unit *catalog_function(struct catalog *catalog, uint32_t id, size_t *index)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&catalog->lock);
	for (size_t i = 0; i < catalog->units->len; i++) {
		const struct unit *unit = catalog->units->pdata[i];
		*index = id - unit->first_id;
		if (*index < unit->function_count)
			return unit;
	}
	return NULL;
}

bool catalog_check_watches(const struct catalog *catalog, GError **error)
{
	for (size_t i = 0; i < catalog->units->len; i++) {
		const struct unit *unit = catalog->units->pdata[i];
		if (unit->plan && plan_uses_gs(unit->plan))
			return true; // Another source will take the process over.
	}
	uint64_t missing = catalog->refused & ~catalog->placed;
	return !missing || catalog->host->can_do_without(catalog->host, missing) ||
	       fail_with(error, ERROR_FAILED, "no trigger could ever fire, so nothing is recorded");
}

bool catalog_has_watchers(const struct catalog *catalog)
{
	return catalog->watchers->len;
}

struct watchers catalog_watchers(const struct catalog *catalog, uint32_t id)
{
	if (id >= catalog->watchers->len)
		return (struct watchers){ 0 };
	return g_array_index(catalog->watchers, struct watchers, id);
}

json_t *catalog_coverage(const struct catalog *catalog)
{
	json_int_t counts[PLAN_PART + 1] = { 0 }, modules = 0;
	json_t *reasons = json_object();
	for (size_t i = 0; i < catalog->units->len; i++) {
		const struct unit *unit = catalog->units->pdata[i];
		bool any = false;
		for (size_t j = 0; unit->plan && j < unit->function_count; j++) {
			struct plan_function planned = plan_function(unit->plan, j);
			if (!unit->selection[j] || planned.state == PLAN_EXCLUDED ||
			    planned.state == PLAN_PART)
				continue;
			if (!unit->patched[j] && planned.state != PLAN_SKIPPED) {
				planned.state = PLAN_SKIPPED;
				planned.reason = "it could not be patched in the process";
			}
			any = true;
			counts[planned.state]++;
			if (planned.reason)
				json_object_set_new(reasons, planned.reason,
						    json_integer(json_integer_value(json_object_get(
									 reasons, planned.reason)) +
								 1));
		}
		modules += any;
	}
	return json_pack("{sI sI sI sI sI so}", "functions",
			 counts[PLAN_TRACED] + counts[PLAN_ENTRY_ONLY] + counts[PLAN_SKIPPED],
			 "traced", counts[PLAN_TRACED], "entry_only", counts[PLAN_ENTRY_ONLY],
			 "skipped", counts[PLAN_SKIPPED], "modules", modules, "reasons", reasons);
}

char *catalog_unmatched(const struct catalog *catalog)
{
	return selection_unmatched(catalog->selection);
}

bool unit_frame_id(const struct unit *unit, uint64_t address, uint32_t *id)
{
	const struct module_function *function =
		unit->function_count ? module_function_at(unit->module, address) : NULL;
	if (!function)
		return false;
	size_t index = function - unit->functions;
	if (unit->plan) {
		index = plan_function(unit->plan, index).owner;
		enum plan_state state = plan_function(unit->plan, index).state;
		if (state != PLAN_TRACED && state != PLAN_ENTRY_ONLY)
			return false;
	}
	*id = unit->first_id + index;
	return unit->selection[index] & IMAGE_TRACE;
}
