// What the kernel reports of traced threads, and sleeping until it does. Private to src/target.
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

// Results of an interrupted system call that only a tracer sees.
enum {
	ERESTARTSYS = 512,
	ERESTARTNOINTR = 513,
	ERESTARTNOHAND = 514,
	ERESTART_RESTARTBLOCK = 516,
};

enum {
	USER_CS_64 = 0x33
};

enum stop_kind {
	STOP_NONE, // It runs.
	STOP_DEAD,
	STOP_HALT,
	STOP_JOB_CONTROL, // A halt, in a process that a signal has stopped.
	STOP_SIGNAL,
	STOP_SYSCALL,
	STOP_CLONE,
	STOP_VFORK,
	STOP_VFORK_DONE,
	STOP_EXEC,
	STOP_EXIT,
};

struct stop {
	enum stop_kind kind;
	pid_t tid;
	int signal;
};

static inline bool stop_is_halt(struct stop stop)
{
	return stop.kind == STOP_HALT || stop.kind == STOP_JOB_CONTROL;
}

// Makes, once, the descriptor that is readable when a stop may have come. -1 on failure.
int stop_fd(GError **error);

// The stop of one thread, or of any if `tid` is 0. It stays to be seen again.
struct stop stop_peek(pid_t tid);
// Takes a death, which passes it to the real parent, or a halt, which leaves the thread halted.
void stop_consume(pid_t tid);
// The thread's stop, or STOP_NONE at `deadline_ns`.
struct stop stop_await(pid_t tid, uint64_t deadline_ns);

// Sleeps until the descriptor is readable, and empties it.
void stop_sleep(uint64_t timeout_ns);
// Whether the descriptor has been emptied since a peek at any thread last found nothing.
bool stop_may_be_waiting(void);
