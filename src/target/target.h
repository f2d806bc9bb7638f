// Processes under ptrace, followed through their threads, children and execs, with their signals
// and system calls left as they would be untraced.
//
// The tracer may be killed at any moment, so a stop is only ever peeked at (WNOWAIT): the kernel
// then still delivers a pending signal if the tracer dies. That also keeps this module simple. A
// stop that nobody has acted on is still there for the next target_poll(), which calls the client
// and resumes the thread. Callbacks never nest, except `signal` within a remote call.
//
// All targets of a process belong to one thread and share its waits: polling one serves them
// all, and reaps any other child. SIGCHLD must be blocked in every thread.
#pragma once

#include <signal.h>
#include <stdint.h>
#include <sys/user.h>

#include "base/error.h"
#include "target/restart.h"
#include "target/transfer.h"

struct target_process {
	pid_t pid;
	GPtrArray *threads; // Of struct target_thread; never empty.
	bool before_exec; // Still rearview's own child.
	void *data; // The client's.

	// Private.
	struct target *target;
	int memory_fd;
	pid_t memory_tid; // The thread that it was opened through.
	bool leaving;
	unsigned trusted_filters;
	uint64_t vdso_end; // 0 if there is none.
};

struct target_thread {
	pid_t tid;
	struct target_process *process;
	void *data; // The client's.
	uint64_t stopped_ticks; // When its present stop was asked for or first seen; else 0.
	struct transfer transfer; // For transfer_see_through().

	// Private.
	bool halt_wanted, has_forked;
	pid_t vfork_child; // While it waits for that to run exec or end.
	struct restart restart;
};

struct target_birth {
	bool shares_memory; // A thread, or the child of vfork.
	bool parent_waits; // The latter.
	uint64_t stack_bytes; // 0 if not known.
};

// A client embeds this as its first member. Any callback may be NULL. A thread is stopped during
// a callback about it, except for `child` and in `gone`.
struct target_client {
	// `child` is a new thread, or the first of a new process. It runs nothing before `halted`.
	void (*born)(struct target_client *client, struct target_thread *parent,
		     struct target_thread *child, struct target_birth birth);
	// The process has a new program and no other thread. It runs nothing before `halted`.
	// The thread's id may have changed.
	void (*exec)(struct target_client *client, struct target_thread *thread);
	// A stop at which remote calls work: after birth, exec or target_interrupt(), and others.
	void (*halted)(struct target_client *client, struct target_thread *thread);
	// Returns whether to deliver the signal.
	bool (*signal)(struct target_client *client, struct target_thread *thread,
		       const siginfo_t *info);
	// Last before a thread that stays traced goes on, from any stop.
	void (*resuming)(struct target_client *client, struct target_thread *thread);
	// The last look at the registers and memory of a thread that ends. SIGKILL may skip it.
	void (*exiting)(struct target_client *client, struct target_thread *thread);
	// The thread has ended, was let go, or went to another target. It is freed next, and its
	// process too if `threads` holds no other.
	void (*gone)(struct target_client *client, struct target_thread *thread);
	// A process with several threads is asked to halt in the instant in which it is seized.
	bool halts_threads;
};

struct target *target_new(struct target_client *client, GError **error);
// Lets go of every process first.
void target_free(struct target *target);

// Traces every thread of a process, and from now on its new children, without stopping any. A
// process of another target moves to this one. A refusal names its cause and the remedy.
struct target_process *target_add(struct target *target, pid_t pid, bool before_exec,
				  GError **error);
// A clone() that was under way during target_add() makes a thread that is not traced. This appends
// those to `threads`. None is left once it finds none while all the others are held.
bool target_add_latecomers(struct target_process *process, GError **error);
struct target_process *target_find(const struct target *target, pid_t pid);
// Of struct target_process. Changes in target_poll().
const GPtrArray *target_processes(const struct target *target);
// No process is left, and no parent waits for us to pass on a death.
bool target_is_empty(const struct target *target);

// Call target_poll() when target_fd() is readable, and by target_due_ns() (clock_now_ns()).
int target_fd(const struct target *target);
uint64_t target_due_ns(const struct target *target);
void target_poll(struct target *target);
// Sleeps until there is a stop to act on, or for `timeout_ns`, and then polls.
void target_wait(struct target *target, uint64_t timeout_ns);

// Makes target_fd() readable. Any thread may call it.
void target_wake(void);

// Asks for a `halted` callback. A wait that this interrupts is restarted.
void target_interrupt(struct target_thread *thread);

enum glimpse {
	GLIMPSE_NOT_YET,
	GLIMPSE_TAKEN,
	GLIMPSE_NEEDS_POLL, // Nothing was done, and target_poll() acts on the stop.
};

// The shortest stop, after target_interrupt(): if the thread has halted outside a system call,
// `look` sees it and it goes on at once, in place of the client's `halted` and `resuming`.
typedef void target_glimpse_fn(struct target_client *client, struct target_thread *thread,
			       const struct user_regs_struct *registers);
enum glimpse target_glimpse(struct target_thread *thread, target_glimpse_fn *look);

// Stops `threads`, and returns whether all of them did so in time. One that waits for the traced
// child of its vfork counts, though its registers cannot be reached. They go on, each after its
// callback, at the next target_poll(), or within the present one.
bool target_hold(const GPtrArray *threads, uint64_t timeout_ns);

// Lets each thread go at its next stop, and with them any child not yet seen.
void target_detach(struct target_process *process);

// These need the thread stopped, and fail if it is not, or has been killed.
bool target_registers(const struct target_thread *thread, struct user_regs_struct *registers);
bool target_set_registers(const struct target_thread *thread,
			  const struct user_regs_struct *registers);

// False if opening it failed, as for want of a descriptor. Then the next two always fail.
bool target_has_memory(const struct target_process *process);
// These work while the process runs, and whatever the pages' protection. target_read() returns
// how many bytes could be read.
size_t target_read(const struct target_process *process, uint64_t address, void *data, size_t size);
bool target_write(const struct target_process *process, uint64_t address, const void *data,
		  size_t size, GError **error);
// Whether target_write() works on other threads than the tracing one. With
// proc_mem.force_override=ptrace it does not, for pages that are read-only.
bool target_takes_any_writer(void);

// These fail where the thread itself would fault. target_load() returns how many bytes it read.
size_t target_load(const struct target_thread *thread, uint64_t address, void *data, size_t size);
bool target_store(const struct target_thread *thread, uint64_t address, const void *data,
		  size_t size);

// An id under which /proc shows the process's memory even after its main thread has ended.
pid_t target_proc_id(const struct target_process *process);
