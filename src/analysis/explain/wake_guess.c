#include "analysis/explain/wake_guess.h"

#include "analysis/explain/waits.h"
#include "base/clock.h"

// Without wakeups, a sleep includes the wait for a CPU that follows it.
#define LONGEST_LATENCY_NS (20 * NS_PER_MS)
// A release that has somebody to wake makes a system call; one that has not is far quicker.
#define SYSTEM_CALL_NS NS_PER_US

enum {
	MOST_CALLS_EXAMINED = 4096 // For one sleep.
};

struct sync_call {
	uint64_t from_ns, to_ns;
	uint32_t thread;
	enum primitive primitive;
};

struct wake_guess {
	const struct trace *trace;
	uint64_t from_ns, to_ns;
	GArray *roles; // By function.
	GPtrArray *starts; // By thread: of its open calls that have a role.
	GArray *waits, *releases;
	bool sorted;
};

struct wake_guess *wake_guess_new(const struct trace *trace, uint64_t from_ns, uint64_t to_ns)
{
	struct wake_guess *guess = g_new(struct wake_guess, 1);
	*guess = (struct wake_guess){
		trace,
		from_ns,
		to_ns,
		g_array_new(false, false, sizeof(struct sync_role)),
		g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref),
		g_array_new(false, false, sizeof(struct sync_call)),
		.releases = g_array_new(false, false, sizeof(struct sync_call)),
	};
	return guess;
}

void wake_guess_free(struct wake_guess *guess)
{
	if (!guess)
		return;
	g_array_unref(guess->roles);
	g_ptr_array_unref(guess->starts);
	g_array_unref(guess->waits);
	g_array_unref(guess->releases);
	g_free(guess);
}

static void take_edge(struct wake_guess *guess, const struct event *edge, struct sync_role role)
{
	while (edge->thread >= guess->starts->len)
		g_ptr_array_add(guess->starts, g_array_new(false, false, sizeof(uint64_t)));
	GArray *starts = guess->starts->pdata[edge->thread];
	if (edge->kind == EVENT_BEGIN) {
		g_array_append_vals(starts, &edge->time_ns, 1);
		return;
	}
	struct sync_call call = { g_array_index(starts, uint64_t, --starts->len), edge->time_ns,
				  edge->thread, role.primitive };
	if (call.to_ns < guess->from_ns || call.from_ns > guess->to_ns)
		return;
	if (role.releases)
		g_array_append_val(guess->releases, call);
	else if (call.to_ns - call.from_ns >= SYSTEM_CALL_NS && !(edge->flags & EVENT_UNFINISHED))
		g_array_append_val(guess->waits, call);
}

void wake_guess_feed(struct wake_guess *guess, const struct event *events, size_t count)
{
	while (guess->roles->len < trace_function_count(guess->trace)) {
		struct sync_role role =
			sync_role_of(trace_function(guess->trace, guess->roles->len)->name);
		g_array_append_val(guess->roles, role);
	}
	for (const struct event *event = events; event < events + count; event++) {
		if (event->kind > EVENT_END)
			continue;
		struct sync_role role = g_array_index(guess->roles, struct sync_role, event->id);
		if (role.primitive != PRIMITIVE_NONE)
			take_edge(guess, event, role);
	}
}

static int by_start(const void *a, const void *b)
{
	const struct sync_call *left = a, *right = b;
	return (left->from_ns > right->from_ns) - (left->from_ns < right->from_ns);
}

// How many of the calls began by then.
static size_t count_begun(const GArray *calls, uint64_t time_ns)
{
	size_t low = 0, high = calls->len;
	while (low < high) {
		size_t middle = (low + high) / 2;
		if (g_array_index(calls, struct sync_call, middle).from_ns > time_ns)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

static enum primitive waited_for(const struct wake_guess *guess, uint32_t thread,
				 const struct stretch *sleep)
{
	size_t count = count_begun(guess->waits, sleep->from_ns);
	for (size_t i = count; i > count - MIN(count, MOST_CALLS_EXAMINED); i--) {
		const struct sync_call *wait =
			&g_array_index(guess->waits, struct sync_call, i - 1);
		if (wait->thread == thread && wait->to_ns >= sleep->to_ns)
			return wait->primitive;
	}
	return PRIMITIVE_NONE;
}

uint32_t wake_guess_waker(struct wake_guess *guess, uint32_t thread, const struct stretch *sleep)
{
	if (!guess->sorted) {
		g_array_sort(guess->waits, by_start);
		g_array_sort(guess->releases, by_start);
		guess->sorted = true;
	}
	enum primitive primitive = waited_for(guess, thread, sleep);
	int32_t pid = trace_thread(guess->trace, thread)->pid;
	uint32_t only = NO_THREAD;
	bool several = false;
	size_t count = count_begun(guess->releases, sleep->to_ns);
	for (size_t i = count; i > count - MIN(count, MOST_CALLS_EXAMINED); i--) {
		const struct sync_call *release =
			&g_array_index(guess->releases, struct sync_call, i - 1);
		if (release->from_ns < sleep->from_ns ||
		    release->from_ns + LONGEST_LATENCY_NS < sleep->to_ns)
			break;
		if (release->primitive != primitive || release->thread == thread ||
		    trace_thread(guess->trace, release->thread)->pid != pid)
			continue;
		if (release->to_ns - release->from_ns >= SYSTEM_CALL_NS)
			return release->thread;
		several |= only != NO_THREAD && only != release->thread;
		only = release->thread;
	}
	return several ? NO_THREAD : only;
}
