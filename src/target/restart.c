#include "target/restart.h"

#include <errno.h>
#include <sys/syscall.h>
#include <time.h>

#include "base/clock.h"
#include "target/stop.h"
#include "target/target.h"

struct wait_call {
	int number;
	enum {
		UNTIMED,
		MILLISECONDS,
		TIMESPEC
	} timeout;
	int argument; // Which one holds the timeout.
	int timed_out; // The result then.
};

// The socket calls are here for SO_RCVTIMEO and SO_SNDTIMEO, which cannot be read from outside.
static const struct wait_call wait_calls[] = {
	{ SYS_epoll_wait, MILLISECONDS, 3, 0 },
	{ SYS_epoll_pwait, MILLISECONDS, 3, 0 },
	{ SYS_epoll_pwait2, TIMESPEC, 3, 0 },
	{ SYS_rt_sigtimedwait, TIMESPEC, 2, -EAGAIN },
	{ SYS_semtimedop, TIMESPEC, 3, -EAGAIN },
	{ SYS_io_getevents, TIMESPEC, 4, 0 },
	{ .number = SYS_semop },
	{ .number = SYS_io_uring_enter },
	{ .number = SYS_accept },
	{ .number = SYS_accept4 },
	{ .number = SYS_connect },
	{ .number = SYS_read },
	{ .number = SYS_readv },
	{ .number = SYS_recvfrom },
	{ .number = SYS_recvmsg },
	{ .number = SYS_recvmmsg },
	{ .number = SYS_write },
	{ .number = SYS_writev },
	{ .number = SYS_sendto },
	{ .number = SYS_sendmsg },
	{ .number = SYS_sendmmsg },
	{ .number = SYS_sendfile },
	{ .number = SYS_splice },
};

static const struct wait_call *find_wait_call(uint64_t number)
{
	for (size_t i = 0; i < G_N_ELEMENTS(wait_calls); i++)
		if ((uint64_t)wait_calls[i].number == number)
			return &wait_calls[i];
	return NULL;
}

// 0 if the call need not be followed.
static uint64_t deadline_of(const struct target_thread *thread, const struct wait_call *call,
			    const struct user_regs_struct *r)
{
	uint64_t arguments[] = { r->rdi, r->rsi, r->rdx, r->r10, r->r8 };
	uint64_t value = arguments[call->argument];
	if (call->timeout == MILLISECONDS && (int)value >= 0)
		return clock_now_ns() + (int)value * NS_PER_MS;
	struct timespec time;
	if (call->timeout == TIMESPEC && value &&
	    target_read(thread->process, value, &time, sizeof(time)) == sizeof(time) &&
	    time.tv_sec < INT32_MAX)
		return clock_now_ns() + time.tv_sec * NS_PER_S + time.tv_nsec;
	// The kernel may wake this thread for a signal that another takes, which is likeliest while
	// they are being resumed. Only the stop at the call's exit shows that interruption.
	return thread->process->threads->len > 1 ? UINT64_MAX : 0;
}

void restart_hide_interruption(struct target_thread *thread)
{
	struct user_regs_struct r;
	if (!target_registers(thread, &r) || (int64_t)r.rax != -EINTR || r.cs != USER_CS_64)
		return;
	const struct wait_call *call = find_wait_call(r.orig_rax);
	if (!call)
		return;
	struct restart *restart = &thread->restart;
	if (!restart->deadline_ns)
		*restart = (struct restart){ deadline_of(thread, call, &r), r.orig_rax, r.rip,
					     r.rsp, false };
	if (restart->deadline_ns && clock_now_ns() >= restart->deadline_ns) {
		restart->deadline_ns = 0;
		r.rax = call->timed_out;
	} else {
		r.rax = -ERESTARTNOHAND;
	}
	target_set_registers(thread, &r);
}

bool restart_follow(struct target_thread *thread)
{
	struct user_regs_struct r;
	if (!target_registers(thread, &r))
		return false;
	struct restart *restart = &thread->restart;
	bool same = r.orig_rax == restart->number && r.rip == restart->pc && r.rsp == restart->sp;
	bool entering = (int64_t)r.rax == -ENOSYS, interrupted = (int64_t)r.rax == -EINTR;
	if (!same || !(entering || interrupted))
		restart->deadline_ns = 0;
	restart->waiting = restart->deadline_ns && entering;
	// Only on its way through signal delivery does the kernel act on a restart code.
	return interrupted;
}
