// Triggers for the sources that patch nothing. It records nothing itself.
//
// breakpoints.h hears of new code a moment after it is mapped, which is too late for a program's
// first calls. So a started program is traced until it has its breakpoints: it is held at exec,
// and again at its entry point, when its libraries are there. Signals are seen by tracing too.
#include <elf.h>
#include <sys/ptrace.h>

#include "base/clock.h"
#include "base/io.h"
#include "source/breakpoints.h"
#include "source/watch.h"
#include "target/proc.h"
#include "target/target.h"

#define POLL_NS (2 * NS_PER_MS)

// Stops the thread at its entry point. It is ignored by default, so harmless if rearview dies.
#define ENTRY_SIGNAL SIGWINCH

extern const struct source_type breakpoints_source;

struct watcher {
	struct source source;
	struct target_client client;
	const struct source_options *options;
	struct source_host *host;
	struct breakpoints *breakpoints;
	struct target *target;
	GHashTable *entry_traps; // From a tid to the descriptor of its breakpoint, plus one.
	bool wants_signals;
};

static struct watcher *watcher_of(struct target_client *client)
{
	return (struct watcher *)((char *)client - offsetof(struct watcher, client));
}

static void close_trap(void *value)
{
	int fd = GPOINTER_TO_INT(value) - 1;
	fd_close(&fd);
}

static void arm_and_leave(struct watcher *watcher, struct target_process *process)
{
	g_autoptr(GError) error = NULL;
	int count = breakpoints_arm(watcher->breakpoints, process->pid, &error);
	if (error)
		source_notice(watcher->host, "triggers will not fire in process %d: %s",
			      process->pid, error->message);
	// With none, it may be a wrapper that has yet to run the real program.
	if (count && !watcher->wants_signals)
		target_detach(process);
}

static void on_exec(struct target_client *client, struct target_thread *thread)
{
	struct watcher *watcher = watcher_of(client);
	pid_t pid = thread->process->pid;
	uint64_t blocked = 0;
	ptrace(PTRACE_GETSIGMASK, thread->tid, sizeof(blocked), &blocked);
	breakpoints_poll(watcher->breakpoints);
	int trap =
		proc_auxv(pid, AT_BASE) && !(blocked >> (ENTRY_SIGNAL - 1) & 1) ?
			breakpoint_signal_at(thread->tid, proc_auxv(pid, AT_ENTRY), ENTRY_SIGNAL) :
			-1;
	if (trap < 0)
		arm_and_leave(watcher, thread->process);
	else
		g_hash_table_insert(watcher->entry_traps, GINT_TO_POINTER(thread->tid),
				    GINT_TO_POINTER(trap + 1));
}

static bool on_signal(struct target_client *client, struct target_thread *thread,
		      const siginfo_t *info)
{
	struct watcher *watcher = watcher_of(client);
	if (info->si_signo == ENTRY_SIGNAL && info->si_code == POLL_IN &&
	    g_hash_table_remove(watcher->entry_traps, GINT_TO_POINTER(thread->tid))) {
		arm_and_leave(watcher, thread->process);
		return false;
	}
	watcher->host->signal(watcher->host, thread->process->pid, thread->tid, info->si_signo,
			      clock_now_ns());
	return true;
}

static void on_born(struct target_client *client, struct target_thread *parent,
		    struct target_thread *child, struct target_birth birth)
{
	if (watcher_of(client)->options->no_children && child->process != parent->process)
		target_detach(child->process);
}

static void on_gone(struct target_client *client, struct target_thread *thread)
{
	g_hash_table_remove(watcher_of(client)->entry_traps, GINT_TO_POINTER(thread->tid));
}

static void release(struct source *source)
{
	struct watcher *watcher = (struct watcher *)source;
	g_hash_table_remove_all(watcher->entry_traps);
	if (watcher->target)
		target_free(watcher->target);
	breakpoints_free(watcher->breakpoints);
	g_hash_table_unref(watcher->entry_traps);
	g_free(watcher);
}

static struct source *create(const struct source_options *options, struct source_host *host,
			     GError **error)
{
	struct breakpoints *breakpoints = breakpoints_new(options, host, error);
	if (!breakpoints) {
		g_prefix_error(error, "without --source calls, triggers need perf events: ");
		return NULL;
	}
	struct watcher *watcher = g_new(struct watcher, 1);
	*watcher = (struct watcher){
		{ &breakpoints_source, .fd = -1 },
		{ .born = on_born, .exec = on_exec, .signal = on_signal, .gone = on_gone },
		options,
		host,
		breakpoints,
		.entry_traps = g_hash_table_new_full(NULL, NULL, NULL, close_trap),
	};
	for (size_t i = 0; i < options->watch_count; i++)
		watcher->wants_signals |= options->watches[i]->kind == WATCH_SIGNAL;
	return &watcher->source;
}

static bool trace(struct watcher *watcher, pid_t pid, bool before_exec, GError **error)
{
	if (!watcher->target)
		watcher->target = target_new(&watcher->client, error);
	if (!watcher->target)
		return false;
	watcher->source.fd = target_fd(watcher->target);
	return target_find(watcher->target, pid) ||
	       target_add(watcher->target, pid, before_exec, error);
}

static bool add_process(struct source *source, pid_t pid, bool before_exec, GError **error)
{
	struct watcher *watcher = (struct watcher *)source;
	if (!breakpoints_follow(watcher->breakpoints, pid, error) ||
	    (!before_exec && breakpoints_arm(watcher->breakpoints, pid, error) < 0))
		return false;
	if (watcher->wants_signals && !trace(watcher, pid, before_exec, error))
		return false;
	// If this fails, only the first calls are missed.
	if (before_exec)
		trace(watcher, pid, before_exec, NULL);
	g_autoptr(GArray) children = watcher->options->no_children ? NULL : proc_children(pid);
	for (size_t i = 0; children && i < children->len; i++)
		add_process(source, g_array_index(children, pid_t, i), false, NULL);
	return true;
}

static bool poll_events(struct source *source, GError **error)
{
	struct watcher *watcher = (struct watcher *)source;
	source->poll_at_ns = clock_now_ns() + POLL_NS;
	if (watcher->target) {
		target_poll(watcher->target);
		source->poll_at_ns = MIN(source->poll_at_ns, target_due_ns(watcher->target));
	}
	breakpoints_poll(watcher->breakpoints);
	return true;
}

static bool call_is_open(struct source *source, pid_t tid, uint32_t stack, uint64_t entry_ns)
{
	return breakpoints_call_is_open(((struct watcher *)source)->breakpoints, tid, stack);
}

static bool snapshot(struct source *source, struct snapshot *snapshot, GError **error)
{
	return true;
}

static bool decode(const struct decode_job *job, GError **error)
{
	return true;
}

const struct source_type breakpoints_source = {
	.name = "breakpoints",
	.create = create,
	.add_process = add_process,
	.poll = poll_events,
	.snapshot = snapshot,
	.call_is_open = call_is_open,
	.release = release,
	.decode = decode,
};
