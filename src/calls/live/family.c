#include "calls/live/family.h"

#include <unistd.h>

#include "base/pace.h"
#include "calls/live/lane.h"
#include "calls/live/modules.h"
#include "calls/live/setup.h"
#include "calls/live/suitability.h"
#include "target/proc.h"

#define HOLD_NS (20 * NS_PER_MS) // For a thread in an uninterruptible wait.

static bool wants_children(struct engine *engine, pid_t pid)
{
	struct suitability suitability;
	return !engine->options->no_children &&
	       suitability_check(engine, proc_live_id(pid), &suitability, NULL) &&
	       !suitability.is_debugger;
}

// Planning takes long, and once a process is traced, its signals and new threads wait for us.
static void plan_ahead(struct engine *engine, pid_t root)
{
	pace_set(PACE_PATIENT);
	g_autoptr(GArray) family = proc_family(root, !wants_children(engine, root));
	for (size_t i = 0; i < family->len; i++) {
		pid_t pid = proc_live_id(g_array_index(family, pid_t, i));
		// A process that is not ours to read gets the better message from target_add().
		struct suitability suitability;
		if (suitability_check(engine, pid, &suitability, NULL))
			modules_plan(engine, pid);
	}
}

static struct space *seize(struct engine *engine, pid_t pid, GError **error)
{
	struct target_process *process = target_add(engine->target, pid, false, error);
	if (!process)
		return NULL;
	struct space *space = space_create(engine, SPACE_FOUND, process->pid);
	for (size_t i = 0; i < process->threads->len; i++)
		lane_read_name(lane_new(space, process->threads->pdata[i]));
	return space;
}

static void leave_out(struct engine *engine, const GError *error)
{
	if (!error_is(error, ERROR_GONE))
		source_notice(engine->host, "a child is not recorded: %s", error->message);
}

// Those that cannot be seized are reported, unless this is an `early` try.
static void seize_children(struct engine *engine, pid_t parent, bool early, GPtrArray *spaces)
{
	g_autoptr(GArray) children =
		early ? proc_children_of_stopped(parent) : proc_children(parent);
	for (size_t i = 0; i < children->len; i++) {
		pid_t child = g_array_index(children, pid_t, i);
		struct proc_status status;
		// One that is being born is ours already. One in the parent's memory is for the
		// parent's set-up to find.
		if (!proc_status_read(child, &status) || status.tracer == gettid() ||
		    (early && proc_same_memory(parent, child)))
			continue;
		g_autoptr(GError) error = NULL;
		struct space *space = seize(engine, child, &error);
		if (space)
			g_ptr_array_add(spaces, space);
		else if (!early)
			leave_out(engine, error);
	}
}

static bool set_up(struct space *space, GError **error)
{
	struct engine *engine = space->engine;
	pid_t pid = space_process(space)->pid;
	g_autoptr(GPtrArray) children = g_ptr_array_new();
	// The death of a child that is not traced could make a wait fail in a thread that runs.
	if (space->lanes->len > 1 && !engine->options->no_children) {
		target_hold(space_process(space)->threads, HOLD_NS);
		if (wants_children(engine, pid))
			seize_children(engine, pid, true, children);
		space_resume(space);
	}
	bool attached = setup_found(space, error);
	if (!attached)
		g_prefix_error(error, "cannot attach to process %d: ", pid);
	bool follows = attached && !engine->options->no_children && space->state != SPACE_LEFT &&
		       !space->debugger;
	if (follows)
		seize_children(engine, pid, false, children);
	for (size_t i = 0; i < children->len; i++) {
		struct space *child = children->pdata[i];
		g_autoptr(GError) problem = NULL;
		if (!child->lanes->len)
			continue;
		if (!follows)
			setup_leave(child);
		else if (!set_up(child, &problem))
			leave_out(engine, problem);
	}
	return attached;
}

bool family_attach(struct engine *engine, pid_t pid, GError **error)
{
	// The id may be that of any thread.
	struct proc_status status;
	if (proc_status_read(pid, &status))
		pid = status.pid;
	if (target_find(engine->target, pid))
		return true;
	plan_ahead(engine, pid);
	if (!catalog_check_watches(engine->catalog, error))
		return false;
	struct space *space = seize(engine, pid, error);
	return space && set_up(space, error);
}
