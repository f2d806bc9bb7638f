// Handlers, faults and waits, which a tracer's own stops must not disturb.
#include <execinfo.h>
#include <poll.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include "scenario.h"

enum {
	TICKS = 100
};

static volatile sig_atomic_t handled;
static sigjmp_buf landing;

static void handle(int number, void (*handler)(int, siginfo_t *, void *), int flags)
{
	struct sigaction action = { .sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags };
	CHECK(sigaction(number, &action, NULL) == 0);
}

static void use_signal_stack(void *memory, size_t size)
{
	CHECK(sigaltstack(&(stack_t){ .ss_sp = memory, .ss_size = size }, NULL) == 0);
}

static void arm_timer(void)
{
	setitimer(ITIMER_REAL, &(struct itimerval){ .it_value.tv_usec = 50 }, NULL);
}

static TRACED long inner(long value)
{
	for (int i = 0; i < 20; i++)
		__asm__ volatile("imul %0, %0" : "+r"(value));
	return value;
}

static TRACED long outer(long value)
{
	return inner(value) + 1;
}

// Nearly all the time goes to entering and leaving functions, so signals land in the probes.
static TRACED void call_until_handled(void)
{
	long calls = 0;
	for (int tick = 0; tick < TICKS; tick++) {
		arm_timer();
		for (; handled == tick; calls++)
			outer(calls);
	}
	expect_under("outer", "call_until_handled", calls);
	expect_under("inner", "outer", calls);
}

static TRACED void on_tick(int number, siginfo_t *info, void *context)
{
	LEAVES(2);
	handled++;
}

static void count_ticks(int flags)
{
	handle(SIGALRM, on_tick, flags);
	call_until_handled();
	expect_calls("on_tick", TICKS);
	expect_under("leaf", "on_tick", 2 * TICKS);
}

SCENARIO(timer_handler)
{
	count_ticks(0);
}

SCENARIO(timer_handler_on_a_stack_below)
{
	static char memory[64 << 10];
	use_signal_stack(memory, sizeof(memory));
	count_ticks(SA_ONSTACK);
}

SCENARIO(timer_handler_on_a_stack_above)
{
	char memory[64 << 10];
	use_signal_stack(memory, sizeof(memory));
	count_ticks(SA_ONSTACK);
	EFFECT();
}

static void *outermost_frame;
static int whole_backtraces;

static void *last_frame(void)
{
	void *frames[32];
	return frames[backtrace(frames, 32) - 1];
}

static TRACED void on_tick_unwind(int number, siginfo_t *info, void *context)
{
	whole_backtraces += last_frame() == outermost_frame;
	handled++;
}

SCENARIO(backtrace_from_a_timer_handler)
{
	outermost_frame = last_frame();
	handle(SIGALRM, on_tick_unwind, 0);
	call_until_handled();
	printf("%d backtraces were whole\n", whole_backtraces);
	expect_calls("on_tick_unwind", TICKS);
}

static TRACED void jump_out(int number, siginfo_t *info, void *context)
{
	siglongjmp(landing, 1);
}

static TRACED void interrupted(void)
{
	raise(SIGUSR1);
	EFFECT();
}

SCENARIO(jump_out_of_a_handler)
{
	static char memory[64 << 10];
	use_signal_stack(memory, sizeof(memory));
	for (volatile int i = 0; i < 10; i++) {
		handle(SIGUSR1, jump_out, i % 2 ? SA_ONSTACK : 0);
		if (sigsetjmp(landing, 1) == 0)
			interrupted();
		LEAVES(1);
	}
	expect_under("interrupted", "jump_out_of_a_handler", 10);
	expect_calls("jump_out", 10);
	expect_under("leaf", "jump_out_of_a_handler", 10);
}

static long *guarded_page;

static TRACED long load(const volatile long *address)
{
	return *address + 1;
}

static TRACED void on_fault(int number, siginfo_t *info, void *context)
{
	long at = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
	printf("fault at load%+ld, address %s, backtrace %s\n", at - (long)load,
	       info->si_addr == guarded_page ? "right" : "wrong",
	       last_frame() == outermost_frame ? "whole" : "cut");
	mprotect(guarded_page, 4096, PROT_READ);
}

// As garbage collectors and virtual machines do.
SCENARIO(fault_in_a_first_instruction)
{
	outermost_frame = last_frame();
	handle(SIGSEGV, on_fault, 0);
	guarded_page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	for (int i = 0; i < 3; i++) {
		mprotect(guarded_page, 4096, PROT_NONE);
		printf("%ld\n", load(guarded_page));
		LEAVES(1);
	}
	expect_calls("on_fault", 3);
	expect_under("leaf", "fault_in_a_first_instruction", 3);
}

static TRACED int divide(int a, int b)
{
	return a / b;
}

static TRACED void on_division(int number, siginfo_t *info, void *context)
{
	printf("division at divide%+td\n", (char *)info->si_addr - (char *)divide);
	siglongjmp(landing, 1);
}

SCENARIO(fault_in_a_last_instruction)
{
	handle(SIGFPE, on_division, 0);
	if (sigsetjmp(landing, 1) == 0)
		printf("%d\n", divide(1, handled));
	LEAVES(1);
	expect_under("divide", "fault_in_a_last_instruction", 1);
	expect_under("leaf", "fault_in_a_last_instruction", 1);
}

static TRACED long overflow(long depth)
{
	volatile char frame[1000] = { 1 };
	return depth < 0 ? 0 : overflow(depth + 1) + frame[0];
}

SCENARIO(stack_overflow_is_caught)
{
	static char memory[64 << 10];
	use_signal_stack(memory, sizeof(memory));
	handle(SIGSEGV, jump_out, SA_ONSTACK);
	if (sigsetjmp(landing, 1) == 0)
		overflow(0);
	LEAVES(1);
	expect_calls("jump_out", 1);
	expect_under("leaf", "stack_overflow_is_caught", 1);
}

static TRACED void on_queued(int number, siginfo_t *info, void *context)
{
	printf("signal %d, code %d, value %d, from %s\n", number, info->si_code,
	       number == SIGTRAP ? 0 : info->si_int, info->si_pid == getpid() ? "me" : "elsewhere");
}

SCENARIO(signals_keep_their_order_and_data)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGRTMIN);
	handle(SIGRTMIN, on_queued, 0);
	handle(SIGTRAP, on_queued, 0);
	sigprocmask(SIG_BLOCK, &set, NULL);
	for (int i = 0; i < 20; i++)
		sigqueue(getpid(), SIGRTMIN, (union sigval){ .sival_int = i });
	sigprocmask(SIG_UNBLOCK, &set, NULL);
	raise(SIGTRAP);
	__asm__ volatile("int3");
	expect_calls("on_queued", 22);
}

static long now_ms(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

// The signal comes more often than the waits last, so a wait that restarts in full never ends.
SCENARIO(ignored_signals_interrupt_no_wait)
{
	signal(SIGALRM, SIG_IGN);
	struct timeval period = { .tv_usec = 2000 };
	pid_t parent = getpid(), child = fork();
	while (child == 0) {
		if (kill(parent, SIGWINCH) != 0 || kill(parent, SIGALRM) != 0)
			_exit(0);
		usleep(period.tv_usec);
	}
	struct epoll_event event;
	struct timespec wait = { .tv_nsec = 20000000 };
	sigset_t set;
	sigemptyset(&set);
	int epoll = epoll_create1(0);
	long start_ms = now_ms();
	printf("epoll_wait: %d\n", epoll_wait(epoll, &event, 1, 20));
	printf("epoll_pwait: %d\n", epoll_pwait(epoll, &event, 1, 20, &set));
	printf("poll: %d\n", poll(NULL, 0, 20));
	printf("nanosleep: %d\n", nanosleep(&wait, NULL));
	sigaddset(&set, SIGUSR1);
	sigtimedwait(&set, NULL, &wait);
	printf("sigtimedwait: %m, with %ld\n", wait.tv_nsec);
	CHECK(now_ms() - start_ms >= 99);
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	LEAVES(1);
	expect_calls("leaf", 1);
}

SCENARIO(handled_signals_interrupt_a_wait)
{
	handle(SIGALRM, on_tick, 0);
	sigset_t none, alarm;
	sigemptyset(&none);
	sigemptyset(&alarm);
	sigaddset(&alarm, SIGALRM);
	sigprocmask(SIG_BLOCK, &alarm, NULL);
	arm_timer();
	struct epoll_event event;
	printf("epoll_pwait: %d\n", epoll_pwait(epoll_create1(0), &event, 1, -1, &none));
	expect_calls("on_tick", 1);
}

SCENARIO(job_control)
{
	int status, gate[2];
	CHECK(pipe(gate) == 0);
	pid_t child = fork();
	if (child == 0) {
		raise(SIGSTOP);
		LEAVES(3);
		_exit(read(gate[0], &status, 1));
	}
	waitpid(child, &status, WUNTRACED);
	printf("stopped: %x\n", status);
	kill(child, SIGCONT);
	waitpid(child, &status, WCONTINUED);
	printf("continued: %x\n", status);
	CHECK(write(gate[1], "", 1) == 1);
	waitpid(child, &status, 0);
	printf("ended: %x\n", status);
	expect_calls("leaf", 3);
}

static TRACED void on_tick_raise(int number, siginfo_t *info, void *context)
{
	raise(SIGUSR1);
	LEAVES(1);
}

SCENARIO(handler_within_a_handler)
{
	static char memory[64 << 10];
	use_signal_stack(memory, sizeof(memory));
	handle(SIGALRM, on_tick_raise, 0);
	handle(SIGUSR1, on_tick, SA_ONSTACK);
	call_until_handled();
	expect_under("leaf", "on_tick", 2L * TICKS);
	expect_under("leaf", "on_tick_raise", TICKS);
}

static ucontext_t green_threads[2];

static TRACED void on_tick_switch(int number, siginfo_t *info, void *context)
{
	int from = handled++ % 2;
	if (handled < TICKS)
		arm_timer();
	swapcontext(&green_threads[from], &green_threads[!from]);
	EFFECT();
}

static volatile long other_calls;

static TRACED void other_green_thread(void)
{
	swapcontext(&green_threads[1], &green_threads[0]);
	for (;; other_calls++)
		inner(other_calls);
}

// A scheduler in user space, which takes the CPU from a thread wherever it is.
SCENARIO(handler_switches_stacks)
{
	static char memory[256 << 10];
	getcontext(&green_threads[1]);
	green_threads[1].uc_stack = (stack_t){ .ss_sp = memory, .ss_size = sizeof(memory) };
	makecontext(&green_threads[1], other_green_thread, 0);
	// It begins here, as on a slow machine each tick may be due before its turn has begun.
	swapcontext(&green_threads[0], &green_threads[1]);
	handle(SIGALRM, on_tick_switch, 0);
	arm_timer();
	long calls = 0;
	for (; handled < TICKS; calls++)
		leaf(calls);
	expect_calls("on_tick_switch", TICKS);
	expect_calls("other_green_thread", 1);
	expect_under("leaf", "handler_switches_stacks", calls);
}
