#include "calls/live/modules.h"

#include <string.h>

#include "calls/borrowers.h"
#include "calls/live/altered.h"
#include "calls/live/kept.h"
#include "calls/live/loads.h"
#include "calls/live/rewrite.h"

void modules_plan(struct engine *engine, pid_t pid)
{
	g_autoptr(GArray) maps = maps_read(pid, NULL);
	if (maps)
		g_array_unref(loads_plan(engine, pid, maps, NULL));
}

static bool is_still_loaded(const struct patch *patch, const GArray *maps)
{
	const struct mapping *first = maps_find(maps, patch->text.start);
	return first && first->inode == patch->inode;
}

// Moves the patches of unloaded modules to `gone`, and returns the new ones, the loader's first:
// once that is patched, no module can be unloaded without waiting for us.
static GPtrArray *compare_with_maps(struct space *space, const GArray *maps, GPtrArray *gone)
{
	for (size_t i = space->patches->len; i-- > 0;)
		if (!is_still_loaded(space->patches->pdata[i], maps))
			g_ptr_array_add(gone, g_ptr_array_steal_index(space->patches, i));
	GPtrArray *fresh = g_ptr_array_new();
	struct engine *engine = space->engine;
	g_autoptr(GArray) loads =
		loads_plan(engine, target_proc_id(space_process(space)), maps, space);
	for (size_t i = 0; i < loads->len; i++) {
		const struct load *load = &g_array_index(loads, struct load, i);
		if (load_is_known(space, load->mapping))
			continue;
		struct patch *patch =
			patch_new(catalog_unit(engine->catalog, load->module), load->bias);
		patch->inode = load->mapping->inode;
		g_ptr_array_add(space->patches, patch);
		bool is_loader = patch->unit->plan && plan_has_loader_probe(patch->unit->plan);
		patch->code_bound = patch_code_bound(patch, engine_is_lossless(engine));
		if (patch->code_bound)
			g_ptr_array_insert(fresh, is_loader ? 0 : -1, patch);
	}
	return fresh;
}

static void give_up(struct space *space, const struct patch *patch, const GError *error)
{
	const struct module_info *info = module_info(patch->unit->module);
	if (!error_is(error, ERROR_GONE))
		engine_notice(space->engine, info->path, "%s is not traced in %s: %s", info->name,
			      space->name, error->message);
}

static bool map_area(struct space *space, struct remote *remote, struct patch *patch,
		     GArray **taken, GError **error)
{
	// The program's other threads may take the place first.
	for (int tries_left = 4;; tries_left--) {
		struct address_range area;
		if (!area_place(*taken, patch->text, patch->code_bound, &area, error))
			return false;
		if (remote_map_code(remote, area.start, area.end - area.start,
				    tries_left ? NULL : error)) {
			patch->area = area;
			return true;
		}
		g_autoptr(GArray) maps = tries_left ? space_maps(space, error) : NULL;
		if (!maps)
			return false;
		g_array_unref(*taken);
		*taken = area_taken_ranges(maps);
	}
}

static bool has_area(const struct space *space)
{
	for (size_t i = 0; i < space->patches->len; i++)
		if (((struct patch *)space->patches->pdata[i])->area.start)
			return true;
	return false;
}

// Fails if the process refuses, and so is left with no probes at all.
static bool exchange_areas(struct space *space, pid_t tid, const GArray *maps, GPtrArray *fresh,
			   const GPtrArray *gone, GError **error)
{
	g_autoptr(GError) failure = NULL;
	g_autoptr(GError) refusal = NULL;
	g_autoptr(GArray) taken = area_taken_ranges(maps);
	struct remote *remote = space_borrow(space, tid, false, &failure);
	for (size_t i = 0; remote && i < gone->len; i++) {
		const struct patch *patch = gone->pdata[i];
		if (patch->area.start)
			remote_unmap(remote, patch->area.start, patch->area.end - patch->area.start,
				     NULL);
	}
	for (size_t i = 0; i < fresh->len; i++) {
		if (remote && i && i % CALLS_A_BORROWING == 0 && space_is_running(space)) {
			space_give_back(space, remote);
			remote = space_borrow(space, tid, false, &failure);
		}
		g_autoptr(GError) problem = NULL;
		if (!remote || !map_area(space, remote, fresh->pdata[i], &taken, &problem))
			give_up(space, fresh->pdata[i], remote ? problem : failure);
		if (!refusal && error_is(problem, ERROR_UNSUPPORTED))
			refusal = g_steal_pointer(&problem);
	}
	space_give_back(space, remote);
	return !refusal || has_area(space) ||
	       fail_with(error, ERROR_UNSUPPORTED, "%s", refusal->message);
}

struct patch_rewrite {
	struct rewrite rewrite;
	const struct space *space;
	const struct patch *patch;
};

static uint64_t finish_hop(struct rewrite *rewrite, uint64_t pc)
{
	const struct patch_rewrite *state = (struct patch_rewrite *)rewrite;
	return area_follow_jump(space_process(state->space), state->patch->area, pc);
}

// On a page that an earlier hold has patched, the middle of a window can only be a hop's.
static uint64_t enter_trampoline(struct rewrite *rewrite, uint64_t pc)
{
	uint64_t entered = image_enter(((struct patch_rewrite *)rewrite)->patch->image, pc);
	uint64_t hopped = entered == pc ? pc : finish_hop(rewrite, pc);
	return hopped == pc ? entered : hopped;
}

static bool write_text(struct space *space, struct patch *patch, bool at_once, GError **error)
{
	struct patch_rewrite state = { { .redirect = enter_trampoline }, space, patch };
	if (at_once) {
		bool written = rewrite_hold(space, &state.rewrite, error) &&
			       patch_write_text(patch, space_process(space), error);
		space_resume(space);
		return written;
	}
	g_autoptr(GArray) edits = image_edits(patch->image);
	g_autoptr(GArray) changes = patch_changes_from_file(patch, edits, error);
	state.rewrite.changes = changes;
	return changes && rewrite_text(space, &state.rewrite, error);
}

static bool activate(struct space *space, struct patch *patch, GError **error)
{
	const struct unit *unit = patch->unit;
	g_autofree uint8_t *selection = g_memdup2(unit->selection, unit->function_count + 1);
	size_t altered;
	bool waits = !space_is_running(space);
	bool as_in_file = altered_deselect(patch, space_process(space), waits, selection, &altered);
	if (!patch_prepare(patch, space_process(space), engine_is_lossless(space->engine),
			   selection, error))
		return false;
	const struct module_info *info = module_info(unit->module);
	if (altered)
		engine_notice(
			space->engine, info->path,
			"%s has code that is not what its file holds, which leaves %zu of its functions untraced",
			info->name, altered);
	// A program that waits for us anyway gains nothing from short holds.
	if (!write_text(space, patch, as_in_file && waits, error))
		return false;
	for (size_t i = 0; i < unit->function_count; i++)
		unit->patched[i] |= selection[i];
	return true;
}

bool modules_sync(struct space *space, pid_t tid, GError **error)
{
	g_autoptr(GArray) maps = space_maps(space, error);
	if (!maps)
		return false;
	g_autoptr(GPtrArray) gone = g_ptr_array_new_with_free_func((GDestroyNotify)patch_free);
	g_autoptr(GPtrArray) fresh = compare_with_maps(space, maps, gone);
	for (size_t i = 0; i < space->patches->len; i++) {
		const struct unit *unit = ((struct patch *)space->patches->pdata[i])->unit;
		if (unit->plan && plan_uses_gs(unit->plan))
			return fail_with(error, ERROR_UNSUPPORTED,
					 "%s uses the GS register, which probes need",
					 module_info(unit->module)->name);
	}
	if (space->engine->options->stacks_only || (!fresh->len && !gone->len))
		return true;
	space->changing = true;
	bool mapped = exchange_areas(space, tid, maps, fresh, gone, error);
	for (size_t i = 0; i < fresh->len && space->lanes->len && space->state == SPACE_LIVE; i++) {
		struct patch *patch = fresh->pdata[i];
		g_autoptr(GError) failure = NULL;
		if (patch->area.start && !activate(space, patch, &failure))
			give_up(space, patch, failure);
	}
	space->changing = false;
	return mapped;
}

// What is dropped once the functions with these ids are too; NULL if it has none of them.
static bool *with_dropped(struct engine *engine, const struct patch *patch, const GArray *ids)
{
	const struct unit *unit = patch->unit;
	g_autofree bool *after = NULL;
	for (size_t i = 0; patch->image && i < ids->len; i++) {
		size_t index = g_array_index(ids, uint32_t, i) - unit->first_id;
		if (index >= unit->function_count)
			continue;
		if (!after)
			after = patch->dropped ? g_memdup2(patch->dropped, unit->function_count) :
						 g_new0(bool, unit->function_count);
		after[index] = true;
	}
	if (!after)
		return NULL;
	// One that still lent bytes would go on running in its trampolines.
	const bool *kept = kept_in_unit(engine, unit);
	g_autofree bool *spared = g_new(bool, unit->function_count);
	for (size_t i = 0; i < unit->function_count; i++)
		spared[i] = kept[i] || unit->selection[i] != IMAGE_TRACE;
	borrowers_add(unit->plan, spared, after);
	return g_steal_pointer(&after);
}

static void note_dropped(struct engine *engine, const struct unit *unit, size_t index,
			 const char *reason)
{
	// Once, however many processes drop it.
	if (!g_hash_table_add(engine->said, g_strdup_printf("dropped %zu", unit->first_id + index)))
		return;
	json_array_append_new(
		engine->dropped,
		json_pack("{so so ss sI}", "name",
			  text_json(module_function_name(unit->module, &unit->functions[index])),
			  "module", text_json(module_info(unit->module)->name), "reason", reason,
			  "time_ns", (json_int_t)clock_now_ns()));
}

// Makes each change of the text depend on finding there the edit that it takes back, so that
// nothing is written to whatever has taken the place of an unloaded module.
static void expect_edits(GArray *changes, const GArray *edits)
{
	const struct image_edit *edit = (struct image_edit *)edits->data, *end = edit + edits->len;
	for (size_t i = 0; i < changes->len; i++) {
		struct text_change *change = &g_array_index(changes, struct text_change, i);
		while (edit < end && edit->address < change->address)
			edit++;
		if (edit < end && edit->address == change->address &&
		    edit->length == change->length)
			change->before = edit->bytes;
	}
}

// Of the functions that are dropped now and were not `before`.
static void tell_lanes(struct space *space, const struct patch *patch, const bool *before)
{
	if (!space->lanes->len)
		return;
	// The first lane is the oldest, and has heard of every drop that matters to another.
	GBytes *earlier = ((struct lane *)space->lanes->pdata[0])->drops;
	GByteArray *all =
		earlier ? g_bytes_unref_to_array(g_bytes_ref(earlier)) : g_byte_array_new();
	struct journal_drop drop = { .ticks = clock_ticks() };
	for (size_t i = 0; i < patch->unit->function_count; i++) {
		drop.function = patch->unit->first_id + i;
		if (patch->dropped[i] && !(before && before[i]))
			g_byte_array_append(all, (const uint8_t *)&drop, sizeof(drop));
	}
	g_autoptr(GBytes) drops = g_byte_array_free_to_bytes(all);
	for (size_t i = 0; i < space->lanes->len; i++) {
		struct lane *lane = space->lanes->pdata[i];
		g_bytes_unref(lane->drops);
		lane->drops = g_bytes_ref(drops);
	}
}

static bool drop_from(struct space *space, struct patch *patch, const GArray *ids,
		      const char *reason, GError **error)
{
	bool *after = with_dropped(space->engine, patch, ids);
	if (!after)
		return true;
	g_autofree bool *before = patch->dropped;
	patch->dropped = after;
	for (size_t i = 0; i < patch->unit->function_count; i++)
		if (after[i] && !(before && before[i]))
			note_dropped(space->engine, patch->unit, i, reason);
	// The earlier drops too: the child of a fork may have been copied before one was written,
	// and a lender must not get its bytes back while a borrower still jumps to them.
	g_autoptr(GArray) edits = image_drop_edits(patch->image, after);
	g_autoptr(GArray) present = image_edits(patch->image);
	g_autoptr(GArray) changes = patch_changes_of(edits);
	expect_edits(changes, present);
	struct patch_rewrite state = { { changes, .lenient = true, .changes_probes = true,
					 .redirect = finish_hop },
				       space,
				       patch };
	bool rewritten = rewrite_text(space, &state.rewrite, error);
	tell_lanes(space, patch, before);
	return rewritten;
}

bool modules_drop(struct space *space, const GArray *ids, const char *reason, GError **error)
{
	// A thread with no ring of its own unloads a module without our hearing of it.
	g_autoptr(GArray) maps = space_maps(space, NULL);
	for (size_t i = 0; i < space->patches->len && space->state == SPACE_LIVE; i++) {
		struct patch *patch = space->patches->pdata[i];
		if ((!maps || is_still_loaded(patch, maps)) &&
		    !drop_from(space, patch, ids, reason, error))
			return false;
	}
	return true;
}
