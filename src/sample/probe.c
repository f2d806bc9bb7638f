#include "sample/probe.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"

enum {
	LINE_BYTES = 256,
	WAKING_NS =
		20000, // A thread that has run less than this is still in its wait's system call.
};

void probe_init(struct sampler_probe *probe, pid_t pid, pid_t tid, bool newborn)
{
	*probe = (struct sampler_probe){
		.pid = pid, .tid = tid, .schedstat_fd = -1, .syscall_fd = -1
	};
	probe->looked_ns = newborn ? clock_now_ns() : 0;
}

void probe_clear(struct sampler_probe *probe)
{
	fd_close(&probe->schedstat_fd);
	fd_close(&probe->syscall_fd);
}

static bool read_line(const struct sampler_probe *probe, int *fd, const char *file,
		      char line[static LINE_BYTES])
{
	if (*fd < 0) {
		g_snprintf(line, LINE_BYTES, "/proc/%d/task/%d/%s", probe->pid, probe->tid, file);
		*fd = open(line, O_RDONLY | O_CLOEXEC);
	}
	ssize_t size = pread(*fd, line, LINE_BYTES - 1, 0);
	line[MAX(size, 0)] = '\0';
	return size > 0;
}

// Brings the accounts up to date. Returns whether the thread may have run since the last time.
static bool update_accounts(struct sampler_probe *probe)
{
	uint64_t now = clock_now_ns(), elapsed = probe->looked_ns ? now - probe->looked_ns : 0;
	char line[LINE_BYTES], *at = line;
	read_line(probe, &probe->schedstat_fd, "schedstat", line);
	uint64_t run = strtoull(at, &at, 10), wait = strtoull(at, &at, 10);
	uint64_t slices = strtoull(at, &at, 10);
	if (!slices) { // The kernel keeps no such accounts, so go by the last look.
		run = probe->run_ns + (probe->asleep ? 0 : elapsed);
		wait = probe->wait_ns;
	}
	bool moved = !slices || slices != probe->slices || run != probe->run_ns;
	if (probe->looked_ns) {
		int64_t ran = run - probe->run_ns, waited = wait - probe->wait_ns;
		probe->run_due_ns += ran;
		probe->wait_due_ns += waited;
		probe->sleep_due_ns += (int64_t)elapsed - ran - waited;
	}
	probe->looked_ns = now;
	probe->run_ns = run;
	probe->wait_ns = wait;
	probe->slices = slices;
	return moved;
}

// Rounds up, so that a thread which lives for less than a period counts when it is caught.
static uint64_t take_due(int64_t *due_ns, uint64_t period_ns)
{
	uint64_t count = *due_ns > 0 ? (*due_ns + period_ns - 1) / period_ns : 0;
	*due_ns -= (int64_t)(count * period_ns);
	return count;
}

// Leaves in `line` the system call and the registers of a sleeper, if they may be read.
static bool is_asleep(struct sampler_probe *probe, char line[static LINE_BYTES])
{
	if (read_line(probe, &probe->syscall_fd, "syscall", line))
		return line[0] != 'r';
	g_autofree char *status = file_text("/proc/%d/task/%d/stat", probe->pid, probe->tid);
	const char *state = status ? strrchr(status, ')') : NULL;
	if (state && g_str_has_prefix(state, ") R"))
		return false;
	if (!state || g_str_has_prefix(state, ") Z") || g_str_has_prefix(state, ") X"))
		g_strlcpy(line, "-1 0x0 0x0",
			  LINE_BYTES); // As the kernel shows one that is ending.
	return true;
}

// NULL if the thread woke while its stack was being read.
static const struct stack *sleeping_stack(struct sampler_probe *probe, struct sampling *sampling,
					  struct sample_space *space, char *line)
{
	char *last = strrchr(line, ' ');
	if (!last)
		return walk_addresses(sampling->walker, space, NULL, 0, false);
	uint64_t pc = strtoull(last, NULL, 16);
	*last = '\0';
	last = strrchr(line, ' ');
	if (!pc || !last) // It has ended.
		return NULL;
	uint64_t sp = strtoull(last, NULL, 16);
	if (probe->transfer)
		transfer_see_through(probe->transfer, &pc, &sp);
	struct unwind_registers registers = unwind_registers_at(pc, sp);
	const struct stack *stack =
		walk_live(sampling->walker, space, probe->tid, &registers, NULL, &probe->stack_top);
	return update_accounts(probe) && probe->slices ? NULL : stack;
}

static void sample_sleep(struct sampler_probe *probe, struct sampling *sampling,
			 struct sample_space *space, struct sample_track *track, char *line)
{
	uint64_t period_ns = sampling->settings.period_ns;
	if (probe->stack_taken) {
		track_repeat(track, probe->looked_ns, take_due(&probe->sleep_due_ns, period_ns));
		return;
	}
	const struct stack *stack = sleeping_stack(probe, sampling, space, line);
	probe->asleep = probe->stack_taken = stack;
	if (!stack)
		return;
	uint64_t count = take_due(&probe->sleep_due_ns, period_ns);
	track_add(track, probe->looked_ns, stack, sampling->options->stacks_only ? 1 : count, true);
}

bool probe_look(struct sampler_probe *probe, struct sampling *sampling, struct sample_space *space,
		struct sample_track *track)
{
	char line[LINE_BYTES] = "";
	if (update_accounts(probe) || !probe->asleep) {
		probe->asleep = is_asleep(probe, line);
		probe->stack_taken = false;
	}
	bool running = !probe->asleep;
	if (!running)
		probe->run_asleep_ns = probe->run_ns;
	if (!sampling->settings.wall)
		return running;

	// A thread waits for a CPU about where it was last seen.
	int64_t wait_due_ns = probe->wait_due_ns;
	if (track_repeat(track, probe->looked_ns,
			 take_due(&wait_due_ns, sampling->settings.period_ns)))
		probe->wait_due_ns = wait_due_ns;
	if (!running)
		sample_sleep(probe, sampling, space, track, line);
	return running;
}

uint64_t probe_take_running(struct sampler_probe *probe, uint64_t period_ns)
{
	uint64_t looked_ns = probe->looked_ns, wait_ns = probe->wait_ns;
	update_accounts(probe);
	int64_t stopping_ns = (probe->looked_ns - looked_ns) - (probe->wait_ns - wait_ns);
	probe->sleep_due_ns -= looked_ns ? MAX(stopping_ns, 0) : 0;
	if (probe->run_ns - probe->run_asleep_ns < WAKING_NS)
		return 0;
	return take_due(&probe->run_due_ns, period_ns);
}

uint64_t probe_first_round(uint64_t period_ns)
{
	return clock_now_ns() + period_ns;
}

uint64_t probe_next_round(uint64_t due_ns, uint64_t start_ns, uint64_t period_ns)
{
	// Uneven steps keep out of time with a program that has a beat of its own.
	uint64_t step_ns = (uint64_t)((double)period_ns * g_random_double_range(0.75, 1.25));
	uint64_t next_ns =
		start_ns - due_ns < period_ns / 2 ? due_ns + step_ns : start_ns + step_ns;
	uint64_t spent_ns = clock_now_ns() - start_ns;
	return MAX(next_ns, start_ns + MIN(4 * spent_ns, spent_ns + 20 * NS_PER_MS));
}
