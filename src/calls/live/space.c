#include "calls/live/space.h"

#include "base/io.h"
#include "base/pace.h"

struct space *space_create(struct engine *engine, enum space_state state, pid_t pid)
{
	struct space *space = g_new(struct space, 1);
	*space = (struct space){
		.engine = engine,
		.state = state,
		.lanes = g_ptr_array_new(),
		.patches = g_ptr_array_new_with_free_func((GDestroyNotify)patch_free),
	};
	g_autofree char *name = file_text("/proc/%d/comm", pid);
	g_strlcpy(space->name, name ? name : "", sizeof(space->name));
	g_ptr_array_add(engine->spaces, space);
	return space;
}

void space_destroy(struct space *space)
{
	arena_free(space->arena);
	g_ptr_array_unref(space->lanes);
	g_ptr_array_unref(space->patches);
	g_free(space->budget);
	g_free(space);
}

struct target_process *space_process(const struct space *space)
{
	return space->lanes->len ? ((struct lane *)space->lanes->pdata[0])->thread->process : NULL;
}

static bool check_alive(const struct space *space, GError **error)
{
	return space->lanes->len || fail_with(error, ERROR_GONE, "%s has ended", space->name);
}

GArray *space_maps(const struct space *space, GError **error)
{
	return check_alive(space, error) ? maps_read(target_proc_id(space_process(space)), error) :
					   NULL;
}

struct patch *space_patch_at(const struct space *space, uint64_t address)
{
	// An area may lie in a hole between another module's segments.
	struct patch *found = NULL;
	for (size_t i = 0; i < space->patches->len; i++) {
		struct patch *patch = space->patches->pdata[i];
		if (range_has(patch->area, address))
			return patch;
		if (range_has(patch->text, address))
			found = patch;
	}
	return found;
}

static void let_run(struct space *space, uint64_t duration_ns)
{
	engine_poll(space->engine, 0);
	uint64_t until = clock_now_ns() + duration_ns;
	for (uint64_t now; space_is_running(space) && (now = clock_now_ns()) < until;)
		engine_poll(space->engine, until - now);
	if (space_is_running(space))
		pace_set(PACE_PATIENT);
}

bool space_hold(struct space *space, GError **error)
{
	// A thread in an uninterruptible wait stops late. The others go on between the tries,
	// as it may be waiting for one of them.
	for (uint64_t timeout = 20 * NS_PER_MS; timeout < 4 * NS_PER_S; timeout *= 2) {
		if (!check_alive(space, error))
			return false;
		g_autoptr(GPtrArray) threads = g_ptr_array_sized_new(space->lanes->len);
		for (size_t i = 0; i < space->lanes->len; i++)
			g_ptr_array_add(threads, ((struct lane *)space->lanes->pdata[i])->thread);
		if (target_hold(threads, timeout))
			return true;
		let_run(space, timeout / 2);
	}
	return fail_with(
		error, ERROR_FAILED,
		"a thread of %s does not stop: it is frozen or in an uninterruptible wait; "
		"try again when it runs",
		space->name);
}

bool space_is_running(const struct space *space)
{
	return !space->engine->polling && !space->in_loader;
}

void space_resume(struct space *space)
{
	let_run(space, 500 * NS_PER_US);
}

static struct target_thread *find_usable(const struct space *space, pid_t preferred)
{
	for (int pass = 0; pass < 2; pass++) {
		for (size_t i = 0; i < space->lanes->len; i++) {
			struct target_thread *thread =
				((struct lane *)space->lanes->pdata[i])->thread;
			if ((thread->tid == preferred) == pass)
				continue;
			g_autoptr(GPtrArray) one = g_ptr_array_new();
			g_ptr_array_add(one, thread);
			if (target_hold(one, 100 * NS_PER_MS) && remote_is_possible(thread))
				return thread;
		}
	}
	return NULL;
}

struct remote *space_borrow(struct space *space, pid_t preferred, bool alone, GError **error)
{
	uint64_t deadline = clock_now_ns() + 5 * NS_PER_S;
	do {
		if (alone ? !space_hold(space, error) : !check_alive(space, error))
			return NULL;
		struct target_thread *thread = find_usable(space, preferred);
		if (thread)
			return remote_begin(thread, error);
		engine_poll(space->engine, NS_PER_MS);
	} while (!space->engine->polling && clock_now_ns() < deadline);
	g_set_error(error, REARVIEW_ERROR, space->engine->polling ? ERROR_GONE : ERROR_FAILED,
		    "no thread of %s can be stopped; try again when it runs", space->name);
	return NULL;
}

void space_give_back(struct space *space, struct remote *remote)
{
	remote_end(remote);
	space_resume(space);
}
