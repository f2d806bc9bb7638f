#include "target/remote.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/rseq.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/io.h"
#include "target/seccomp.h"
#include "target/stop.h"
#include "target/stub.h"
#include "target/table.h"

#define PATIENCE_NS (10 * NS_PER_S)

struct remote {
	struct target_thread *thread;
	GPtrArray *filters;
	struct stub stub;
	struct user_regs_struct saved;
	uint64_t frame; // Where the stub finds the saved registers.
	bool borrowed; // The thread has the stub's registers.
	bool lost; // It was killed, or never came back.
};

struct call {
	const char *name;
	long number;
	uint64_t args[6];
	enum stub_entry entry;
	const char *text; // Goes on the stack, and its address in args[0].
};

bool remote_is_possible(const struct target_thread *thread)
{
	return stop_is_halt(stop_peek(thread->tid));
}

// A preempted restartable sequence must abort, and the kernel will not see to that once the
// thread has been elsewhere.
static void abort_restartable_sequence(const struct target_thread *thread,
				       struct user_regs_struct *registers)
{
	struct __ptrace_rseq_configuration area = { 0 };
	struct rseq_cs section;
	uint64_t address = 0;
	if (ptrace(PTRACE_GET_RSEQ_CONFIGURATION, thread->tid, sizeof(area), &area) > 0 &&
	    area.rseq_abi_pointer)
		target_read(thread->process, area.rseq_abi_pointer + offsetof(struct rseq, rseq_cs),
			    &address, sizeof(address));
	if (address &&
	    target_read(thread->process, address, &section, sizeof(section)) == sizeof(section) &&
	    registers->rip - section.start_ip < section.post_commit_offset)
		registers->rip = section.abort_ip;
}

static bool save_registers(struct remote *remote, GError **error)
{
	restart_hide_interruption(remote->thread);
	if (!target_registers(remote->thread, &remote->saved))
		return fail_errno(error, "cannot read the registers of thread %d",
				  remote->thread->tid);
	abort_restartable_sequence(remote->thread, &remote->saved);
	return stub_write_frame(remote->thread->process, &remote->saved, &remote->frame, error);
}

struct remote *remote_begin(struct target_thread *thread, GError **error)
{
	g_autoptr(remote_t) remote = g_new0(struct remote, 1);
	remote->thread = thread;
	remote->filters =
		seccomp_filters_read(thread->tid, thread->process->trusted_filters, error);
	if (!remote->filters || !stub_install(thread->process, &remote->stub, error) ||
	    !save_registers(remote, error))
		return NULL;
	return g_steal_pointer(&remote);
}

static struct stop resume_and_wait(struct remote *remote, enum __ptrace_request request, int signal)
{
	pid_t tid = remote->thread->tid;
	struct stop stop = { STOP_DEAD, tid, 0 };
	if (ptrace(request, tid, 0, signal) == 0)
		stop = stop_await(tid, clock_now_ns() + PATIENCE_NS);
	if (!stop_is_halt(stop) && stop.kind != STOP_SYSCALL && stop.kind != STOP_SIGNAL)
		remote->lost = true;
	return stop;
}

// Only from a halt does the kernel restart the system call that the thread was taken from.
static bool halt(struct remote *remote, int signal)
{
	ptrace(PTRACE_INTERRUPT, remote->thread->tid, 0, 0);
	if (!stop_is_halt(resume_and_wait(remote, PTRACE_CONT, signal)))
		remote->lost = true;
	return !remote->lost;
}

// The caller may have changed GS meanwhile.
static bool restore_registers(struct remote *remote)
{
	struct user_regs_struct now;
	if (!target_registers(remote->thread, &now))
		return false;
	remote->saved.gs_base = now.gs_base;
	remote->borrowed = false;
	return target_set_registers(remote->thread, &remote->saved);
}

void remote_end(struct remote *remote)
{
	if (!remote)
		return;
	if (remote->borrowed && !remote->lost && halt(remote, 0))
		remote->lost = !restore_registers(remote);
	if (!remote->lost)
		stub_remove(remote->thread->process, &remote->stub);
	g_clear_pointer(&remote->filters, g_ptr_array_unref);
	g_free(remote);
}

// The signal meets the thread as it was. We go on from the start of its handler.
static bool deliver_signal(struct remote *remote, int signal, GError **error)
{
	struct target_thread *thread = remote->thread;
	struct target_client *client = thread->process->target->client;
	siginfo_t info;
	restore_registers(remote);
	if (client->signal && ptrace(PTRACE_GETSIGINFO, thread->tid, 0, &info) == 0 &&
	    !client->signal(client, thread, &info))
		signal = 0;
	return !halt(remote, signal) || save_registers(remote, error);
}

static bool enter_stub(struct remote *remote, const struct call *call, GError **error)
{
	struct user_regs_struct r = remote->saved;
	target_registers(remote->thread, &r);
	r.rip = remote->stub.address + call->entry;
	r.rsp = remote->frame;
	r.orig_rax = -1;
	r.rax = call->number;
	r.rdi = call->text ? remote->frame - 64 : call->args[0];
	r.rsi = call->args[1];
	r.rdx = call->args[2];
	r.r10 = call->args[3];
	r.r8 = call->args[4];
	r.r9 = call->args[5];
	if (call->text && !target_write(remote->thread->process, r.rdi, call->text,
					strlen(call->text) + 1, error))
		return false;
	remote->lost = !target_set_registers(remote->thread, &r);
	remote->borrowed = true;
	return true;
}

static bool check_allowed(const struct remote *remote, const struct call *call, GError **error)
{
	struct seccomp_data data = { .nr = call->number,
				     .arch = AUDIT_ARCH_X86_64,
				     .instruction_pointer =
					     remote->stub.address + call->entry + 2 };
	memcpy(data.args, call->args, sizeof(data.args));
	return seccomp_filters_allow(remote->filters, &data) ||
	       fail_with(error, ERROR_UNSUPPORTED, "its seccomp filter forbids %s", call->name);
}

static const char *remedy_for(int number)
{
	switch (number) {
	case EMFILE:
		return "; to trace its calls, raise its limit with prlimit --nofile";
	case ENFILE:
		return "; to trace its calls, raise the sysctl fs.file-max";
	case ENOMEM:
		return "; to trace its calls, raise its limit with prlimit --as, or the sysctl vm.max_map_count";
	case EAGAIN:
		return "; to trace its calls, raise its limit with prlimit --memlock";
	default:
		return "";
	}
}

// `result` may be NULL.
static bool make_call(struct remote *remote, const struct call *call, uint64_t *result,
		      GError **error)
{
	if (!check_allowed(remote, call, error) ||
	    (!remote->lost && !enter_stub(remote, call, error)))
		return false;
	for (int stops = 0; stops < 2 && !remote->lost;) { // The call's entry and its exit.
		struct stop stop = resume_and_wait(remote, PTRACE_SYSCALL, 0);
		stops += stop.kind == STOP_SYSCALL;
		if (stop.kind == STOP_SIGNAL &&
		    !(deliver_signal(remote, stop.signal, error) &&
		      (remote->lost || enter_stub(remote, call, error))))
			return false;
	}
	struct user_regs_struct r;
	if (remote->lost || !target_registers(remote->thread, &r))
		return fail_with(error, ERROR_GONE, "thread %d has ended", remote->thread->tid);
	if (r.rax > (uint64_t)-4096) {
		int number = (int)-r.rax;
		return fail_with(error, ERROR_UNSUPPORTED, "%s failed in it: %s%s", call->name,
				 g_strerror(number), remedy_for(number));
	}
	if (result)
		*result = r.rax;
	return true;
}

bool remote_map_code(struct remote *remote, uint64_t address, uint64_t size, GError **error)
{
	struct call call = { "mmap",
			     SYS_mmap,
			     { address, size, PROT_READ | PROT_EXEC,
			       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0 },
			     .entry = STUB_CALL };
	return make_call(remote, &call, NULL, error);
}

// A process that shares the descriptors can put any file in the place of the new one, and we may
// have rights to that which it lacks. No other empty file without a name can be sealed.
static int open_memory_file(pid_t tid, int theirs, GError **error)
{
	char path[48];
	struct stat file;
	snprintf(path, sizeof(path), "/proc/%d/fd/%d", tid, theirs);
	g_auto(scoped_fd) handle = open(path, O_PATH | O_CLOEXEC);
	if (handle < 0 || fstat(handle, &file) < 0) {
		error_set_errno(error, "cannot open %s", path);
		return -1;
	}
	snprintf(path, sizeof(path), "/proc/self/fd/%d", handle);
	bool plausible = S_ISREG(file.st_mode) && !file.st_nlink && !file.st_size;
	g_auto(scoped_fd) fd = plausible ? open(path, O_RDWR | O_CLOEXEC) : -1;
	// Nothing can then take pages from under rearview's mappings.
	if (fd >= 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) == 0)
		return g_steal_fd(&fd);
	if (!plausible)
		errno = EBADF;
	error_set_errno(error, "cannot take over the memory file of thread %d", tid);
	return -1;
}

bool remote_map_file(struct remote *remote, const char *name, uint64_t size, uint64_t *address,
		     int *fd, GError **error)
{
	struct call create = { "memfd_create",
			       SYS_memfd_create,
			       { 0, MFD_CLOEXEC | MFD_ALLOW_SEALING },
			       STUB_CALL_CLOSE_RESULT,
			       name };
	struct call close_it = { "close", SYS_close, .entry = STUB_CALL };
	uint64_t theirs;
	if (!check_allowed(remote, &close_it, error) || !make_call(remote, &create, &theirs, error))
		return false;
	g_auto(scoped_fd) ours = open_memory_file(remote->thread->tid, (int)theirs, error);
	struct call map = { "mmap",
			    SYS_mmap,
			    { 0, size, PROT_READ | PROT_WRITE, MAP_SHARED, theirs, 0 },
			    .entry = STUB_CALL_CLOSE_ARGUMENT };
	bool mapped = ours >= 0 && make_call(remote, &map, address, error);
	close_it.args[0] = theirs;
	make_call(remote, &close_it, NULL, NULL);
	if (!mapped)
		return false;
	// Only a convenience, so a refusal does not matter.
	struct call advise = {
		"madvise", SYS_madvise, { *address, size, MADV_DONTDUMP }, .entry = STUB_CALL
	};
	make_call(remote, &advise, NULL, NULL);
	*fd = g_steal_fd(&ours);
	return true;
}

bool remote_map_again(struct remote *remote, uint64_t page, uint64_t size, uint64_t *address,
		      GError **error)
{
	struct call call = {
		"mremap", SYS_mremap, { page, 0, size, MREMAP_MAYMOVE }, .entry = STUB_CALL
	};
	return make_call(remote, &call, address, error);
}

bool remote_unmap(struct remote *remote, uint64_t address, uint64_t size, GError **error)
{
	struct call call = { "munmap", SYS_munmap, { address, size }, .entry = STUB_CALL };
	return make_call(remote, &call, NULL, error);
}

bool remote_exec_again(struct target_thread *thread, GError **error)
{
	uint64_t name_address = proc_auxv(thread->tid, AT_EXECFN), argument_count = 0;
	char name[PATH_MAX] = "";
	target_read(thread->process, name_address, name, sizeof(name) - 1);
	g_autofree char *named =
		g_strdup_printf("/proc/%d/%s/%s", thread->tid, *name == '/' ? "root" : "cwd", name);
	g_autofree char *running = g_strdup_printf("/proc/%d/exe", thread->tid);
	struct stat a, b;
	if (stat(named, &a) < 0 || stat(running, &b) < 0 || a.st_dev != b.st_dev ||
	    a.st_ino != b.st_ino)
		return fail_with(error, ERROR_UNSUPPORTED, "it cannot be started again");
	g_autoptr(remote_t) remote = remote_begin(thread, error);
	if (!remote)
		return false;
	// A new stack holds the count of arguments, then they, a null pointer and the environment.
	uint64_t arguments = remote->saved.rsp + 8;
	target_read(thread->process, remote->saved.rsp, &argument_count, sizeof(argument_count));
	struct call call = { "execve",
			     SYS_execve,
			     { name_address, arguments, arguments + 8 * (argument_count + 1) },
			     .entry = STUB_CALL };
	if (!enter_stub(remote, &call, error))
		return false;
	remote->lost = true; // It keeps the stub and its registers.
	return true;
}
