#include "record/crew.h"

#include <signal.h>
#include <string.h>

#include "base/pace.h"
#include "record/source_types.h"

// Waking costs more than reading thread states does, so that is done early to share a wake-up.
#define EARLY_NS (3 * NS_PER_MS)

struct crew {
	struct source_host host;
	const struct recording_options *options;
	struct source_options main_options, side_options;
	struct matcher *matcher;
	struct outbox *outbox;
	struct source *sources[ROLE_COUNT];
	const char *names[ROLE_COUNT]; // Of those that ever started.
	bool given_up[ROLE_COUNT];
	enum role shortest; // Whose rings the last snapshot tells of.
	size_t processes_added;
	bool main_recorded; // A snapshot of the main source covered some time.
	struct {
		pid_t pid, tid;
	} last_receivers[NSIG];
};

static const char *role_source(const struct crew *crew, enum role role)
{
	const char *const names[] = { crew->options->source, "sample", "breakpoints", "states" };
	return names[role];
}

static bool start(struct crew *crew, enum role role, GError **error)
{
	if (crew->sources[role])
		return true;
	const struct source_type *type = source_type_named(role_source(crew, role), error);
	if (type)
		crew->sources[role] =
			type->create(role == ROLE_MAIN ? &crew->main_options : &crew->side_options,
				     &crew->host, error);
	if (crew->sources[role])
		crew->names[role] = type->name;
	return crew->sources[role];
}

static bool add(struct crew *crew, enum role role, pid_t pid, bool before_exec, GError **error)
{
	return start(crew, role, error) &&
	       crew->sources[role]->type->add_process(crew->sources[role], pid, before_exec, error);
}

static void release(struct crew *crew, enum role role)
{
	struct source *source = g_steal_pointer(&crew->sources[role]);
	if (source)
		source->type->release(source);
}

// Only the main source's failure ends a recording.
static void give_up(struct crew *crew, enum role role, const GError *error)
{
	if (role == ROLE_STATES)
		outbox_report(crew->outbox, REPORT_NOTICE, "thread states are not recorded: %s",
			      error->message);
	else
		outbox_report(crew->outbox, REPORT_WARNING, "%s have stopped: %s",
			      role == ROLE_FALLBACK ? "samples" : "triggers", error->message);
	crew->given_up[role] = true;
	release(crew, role);
}

static void on_notice(struct source_host *host, const char *text)
{
	outbox_report(((struct crew *)host)->outbox, REPORT_NOTICE, "%s", text);
}

static void on_warning(struct source_host *host, const char *text)
{
	outbox_report(((struct crew *)host)->outbox, REPORT_WARNING, "%s", text);
}

static bool can_do_without(struct source_host *host, uint64_t watches)
{
	const struct crew *crew = (struct crew *)host;
	// Another process may have them.
	return crew->processes_added + 1 < crew->options->pid_count ||
	       crew->sources[ROLE_BREAKPOINTS] ||
	       triggers_work_without(crew->options->triggers, watches);
}

static void on_watch_event(struct source_host *host, const struct watch_event *event)
{
	matcher_event(((struct crew *)host)->matcher, event);
}

static size_t on_watch_calls(struct source_host *host, uint32_t watch, pid_t tid, uint32_t stack,
			     const uint64_t *durations_ns, size_t count)
{
	return matcher_calls(((struct crew *)host)->matcher, watch, tid, stack, durations_ns,
			     count);
}

static void on_watch_reset(struct source_host *host, pid_t tid, uint64_t lost)
{
	matcher_reset(((struct crew *)host)->matcher, tid, lost);
}

static void on_signal(struct source_host *host, pid_t pid, pid_t tid, int number, uint64_t time_ns)
{
	struct crew *crew = (struct crew *)host;
	if (number > 0 && number < NSIG) {
		crew->last_receivers[number].pid = pid;
		crew->last_receivers[number].tid = tid;
	}
	matcher_signal(crew->matcher, pid, tid, number, time_ns);
}

static bool add_breakpoints(struct crew *crew, pid_t pid, bool before_exec, GError **error)
{
	const struct source_options *options = &crew->side_options;
	if (!options->watch_count || options->stacks_only || crew->given_up[ROLE_BREAKPOINTS])
		return true;
	bool only_signals = true;
	for (size_t i = 0; i < options->watch_count; i++)
		only_signals &= options->watches[i]->kind == WATCH_SIGNAL;
	// Where perf events are forbidden, samples are taken with ptrace, which sees signals
	// itself.
	if (only_signals && !start(crew, ROLE_BREAKPOINTS, NULL))
		return true;
	return add(crew, ROLE_BREAKPOINTS, pid, before_exec, error);
}

static void on_unsupported(struct source_host *host, pid_t pid, const char *reason)
{
	struct crew *crew = (struct crew *)host;
	g_autoptr(GError) error = NULL;
	if (crew->options->no_fallback || crew->given_up[ROLE_FALLBACK] ||
	    strcmp(crew->options->source, "sample") == 0) {
		outbox_report(crew->outbox, REPORT_WARNING, "process %d is not recorded: %s", pid,
			      reason);
	} else if (!add(crew, ROLE_FALLBACK, pid, false, &error)) {
		outbox_report(crew->outbox, REPORT_WARNING,
			      "process %d is not recorded: %s; nor can it be sampled: %s", pid,
			      reason, error->message);
	} else {
		outbox_report(crew->outbox, REPORT_NOTICE,
			      "process %d is left unpatched, and sampled instead: %s", pid, reason);
		if (!add_breakpoints(crew, pid, false, &error))
			outbox_report(crew->outbox, REPORT_WARNING,
				      "triggers will not fire in process %d: %s", pid,
				      error->message);
	}
}

struct crew *crew_new(const struct recording_options *options, const struct source_options *sources,
		      struct matcher *matcher, struct outbox *outbox, GError **error)
{
	g_autoptr(crew_t) crew = g_new(struct crew, 1);
	*crew = (struct crew){
		{ on_notice, on_warning, can_do_without, on_watch_event, on_watch_calls,
		  on_watch_reset, on_signal, on_unsupported },
		options,
		*sources,
		*sources,
		matcher,
		outbox,
		.given_up[ROLE_STATES] = options->no_sched || sources->stacks_only,
	};
	crew->side_options.stream = NULL;
	return start(crew, ROLE_MAIN, error) ? g_steal_pointer(&crew) : NULL;
}

void crew_free(struct crew *crew)
{
	for (enum role role = 0; crew && role < ROLE_COUNT; role++)
		release(crew, role);
	g_free(crew);
}

bool crew_add_process(struct crew *crew, pid_t pid, bool before_exec, GError **error)
{
	// First, so that states cover all of the trace. If the main source fails, only that
	// matters.
	g_autoptr(GError) problem = NULL;
	if (!crew->given_up[ROLE_STATES])
		add(crew, ROLE_STATES, pid, before_exec, &problem);
	if (!add(crew, ROLE_MAIN, pid, before_exec, error))
		return false;
	crew->processes_added++;
	if (problem)
		give_up(crew, ROLE_STATES, problem);
	return strcmp(crew->options->source, "calls") == 0 ||
	       add_breakpoints(crew, pid, before_exec, error);
}

uint64_t crew_prepare_wait(const struct crew *crew, struct pollfd fds[static ROLE_COUNT])
{
	uint64_t until = UINT64_MAX;
	for (enum role role = 0; role < ROLE_COUNT; role++) {
		const struct source *source = crew->sources[role];
		fds[role] = (struct pollfd){ source ? source->fd : -1, .events = POLLIN };
		until = MIN(until, source ? source->poll_at_ns : UINT64_MAX);
	}
	return until;
}

bool crew_poll(struct crew *crew, const struct pollfd *fds, GError **error)
{
	uint64_t now = clock_now_ns();
	for (enum role role = 0; role < ROLE_COUNT; role++) {
		struct source *source = crew->sources[role];
		// The matcher relies on having every watch event from before each poll.
		bool watches = crew->side_options.watch_count &&
			       (role == ROLE_MAIN || role == ROLE_BREAKPOINTS);
		uint64_t soon = now + (role == ROLE_STATES ? EARLY_NS : 0);
		if (!source || (fds && !fds[role].revents && soon < source->poll_at_ns && !watches))
			continue;
		if (role == ROLE_STATES && fds && fds[role].revents)
			pace_set(PACE_PATIENT); // They have piled up, and nothing waits for them.
		g_autoptr(GError) problem = NULL;
		if (source->type->poll(source, role == ROLE_MAIN ? error : &problem))
			continue;
		if (role == ROLE_MAIN)
			return false;
		give_up(crew, role, problem);
	}
	return true;
}

bool crew_is_finished(const struct crew *crew)
{
	const struct source *fallback = crew->sources[ROLE_FALLBACK];
	return crew->sources[ROLE_MAIN]->finished && (!fallback || fallback->finished);
}

bool crew_call_is_open(struct crew *crew, pid_t tid, uint32_t stack, uint64_t entry_ns)
{
	for (enum role role = 0; role < ROLE_COUNT; role++) {
		struct source *source = crew->sources[role];
		if (source && source->type->call_is_open &&
		    !source->type->call_is_open(source, tid, stack, entry_ns))
			return false;
	}
	return true;
}

pid_t crew_last_receiver(const struct crew *crew, pid_t pid, int number)
{
	bool known = number > 0 && number < NSIG && crew->last_receivers[number].pid == pid;
	return known ? crew->last_receivers[number].tid : 0;
}

// The time that either covers.
static void widen(struct snapshot *snapshot, const struct snapshot *other)
{
	if (snapshot->from_ns >= snapshot->to_ns) {
		*snapshot = *other;
	} else if (other->from_ns < other->to_ns) {
		snapshot->from_ns = MIN(snapshot->from_ns, other->from_ns);
		snapshot->to_ns = MAX(snapshot->to_ns, other->to_ns);
	}
}

bool crew_snapshot(struct crew *crew, struct snapshot *snapshot, GError **error)
{
	struct source *main = crew->sources[ROLE_MAIN];
	if (!main->type->snapshot(main, snapshot, error))
		return false;
	crew->main_recorded |= snapshot->from_ns < snapshot->to_ns;
	crew->shortest = snapshot->from_ns < snapshot->to_ns ? ROLE_MAIN : ROLE_FALLBACK;
	pace_set(PACE_PATIENT);
	for (enum role role = ROLE_MAIN + 1; role < ROLE_COUNT; role++) {
		struct source *source = crew->sources[role];
		struct snapshot own = *snapshot;
		if (role == ROLE_FALLBACK)
			own = (struct snapshot){ .directory = snapshot->directory };
		g_autoptr(GError) problem = NULL;
		if (source && !source->type->snapshot(source, &own, &problem))
			give_up(crew, role, problem);
		else if (source && role == ROLE_FALLBACK)
			widen(snapshot, &own);
	}
	return true;
}

void crew_advise(struct crew *crew, double times, struct ring_advice *advice)
{
	struct source *source = crew->sources[crew->shortest];
	if (source && source->type->advise)
		*advice = source->type->advise(source, times);
}

void crew_describe(const struct crew *crew, json_t *manifest)
{
	json_t *names = json_array();
	for (enum role role = 0; role < ROLE_COUNT; role++)
		if (crew->names[role])
			json_array_append_new(names, json_string(crew->names[role]));
	json_object_set_new(manifest, "sources", names);
	bool only_samples = crew->names[ROLE_FALLBACK] && !crew->main_recorded;
	json_object_set_new(manifest, "source",
			    json_string(crew->names[only_samples ? ROLE_FALLBACK : ROLE_MAIN]));
}
