#include "base/pace.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <sched.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"

#define RAISED_NICE (-10)
// The kernel's own is 0.7 to 3 ms, by the number of CPUs.
#define PROMPT_SLICE_NS (500 * NS_PER_US)
#define PATIENT_SLICE_NS (8 * NS_PER_MS)
// The kernel compares slices divided by weights, and the raised one is about this much more.
#define RAISED_WEIGHT 10

struct scheduling {
	uint32_t size, policy;
	uint64_t flags;
	int32_t nice;
	uint32_t priority;
	uint64_t slice_ns, unused[2];
};

static _Atomic bool raised;

static bool get_ordinary(struct scheduling *scheduling)
{
	return syscall(SYS_sched_getattr, 0, scheduling, sizeof(*scheduling), 0) == 0 &&
	       scheduling->policy == SCHED_OTHER;
}

void pace_set(enum pace pace)
{
	static _Thread_local enum pace present;
	struct scheduling scheduling;
	if (pace != present && get_ordinary(&scheduling)) {
		uint64_t patient_ns = PATIENT_SLICE_NS * (raised ? RAISED_WEIGHT : 1);
		scheduling.slice_ns = pace == PACE_PROMPT ? PROMPT_SLICE_NS : patient_ns;
		syscall(SYS_sched_setattr, 0, &scheduling, 0);
	}
	present = pace;
}

void pace_raise_priority(void)
{
	struct scheduling scheduling;
	if (!get_ordinary(&scheduling) || scheduling.nice != 0)
		return;
	scheduling.flags |= SCHED_FLAG_RESET_ON_FORK;
	scheduling.nice = RAISED_NICE;
	if (syscall(SYS_sched_setattr, 0, &scheduling, 0) < 0)
		return;
	raised = true;
	// Where each session is scheduled as a group, it is the group's nice that counts.
	g_auto(scoped_fd) group = open("/proc/self/autogroup", O_WRONLY | O_CLOEXEC);
	if (group >= 0)
		dprintf(group, "%d", RAISED_NICE);
}

void pace_step_aside(void)
{
	cpu_set_t allowed;
	int cpu = sched_getcpu();
	if (cpu < 0 || sched_getaffinity(0, sizeof(allowed), &allowed) != 0)
		return;
	cpu_set_t others = allowed;
	CPU_CLR(cpu, &others);
	if (sched_setaffinity(0, sizeof(others), &others) == 0)
		sched_setaffinity(0, sizeof(allowed), &allowed);
}
