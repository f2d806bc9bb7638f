#include "target/transfer.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/major.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include "base/abi.h"
#include "base/io.h"
#include "target/proc.h"
#include "target/stop.h"
#include "target/stub.h"

enum {
	SYSCALL_BYTES = 2,
	MOST_TRANSFER = 0x7ffff000, // The kernel's limit for one call.
};

// What the stub finds at the stack pointer.
struct frame {
	uint64_t done, rdi, rsi, rdx, number, rip;
};

// clang-format off
static const uint8_t code[] = {
	0x0f, 0x05, // syscall
	0x48, 0x85, 0xc0, // test rax, rax
	0x7e, 0x04, // jle past the next
	0x48, 0x01, 0x04, 0x24, // add [rsp], rax
	0x58, 0x5f, 0x5e, 0x5a, 0x59, // pop rax, rdi, rsi, rdx, rcx
	0xc2, RED_ZONE_BYTES, 0x00, // ret RED_ZONE_BYTES
};
// clang-format on

// 0 if there is no room for it.
static uint64_t install_stub(const struct target_thread *thread)
{
	struct proc_status status;
	struct stub stub;
	uint64_t end = thread->process->vdso_end; // The last room is the stub's of remote calls.
	bool placed = end && proc_status_read(thread->tid, &status) && !status.shadow_stack &&
		      stub_place(thread->process, end - STUB_ROOM, code, sizeof(code), &stub);
	return placed ? stub.address : 0;
}

// Whether the call, left alone, would have gone on to the end.
static bool waits_for_all(pid_t tid, const struct user_regs_struct *r)
{
	bool sends = r->orig_rax == SYS_sendto && !(r->r10 & MSG_DONTWAIT);
	bool receives = r->orig_rax == SYS_recvfrom &&
			(r->r10 & (MSG_WAITALL | MSG_DONTWAIT | MSG_PEEK)) == MSG_WAITALL;
	if (r->orig_rax != SYS_write && r->orig_rax != SYS_read && !sends && !receives)
		return false;
	g_autofree char *path = g_strdup_printf("/proc/%d/fd/%d", tid, (int)r->rdi);
	struct stat file;
	if (stat(path, &file) < 0 || S_ISREG(file.st_mode) || S_ISBLK(file.st_mode))
		return false;
	if (r->orig_rax == SYS_read) // /dev/zero and /dev/urandom.
		return S_ISCHR(file.st_mode) && major(file.st_rdev) == MEM_MAJOR &&
		       minor(file.st_rdev) <= 9;
	if (receives) {
		// A datagram is never cut short, and the next must not be joined to it.
		char protocol[32] = "";
		getxattr(path, "system.sockprotoname", protocol, sizeof(protocol) - 1);
		if (!g_str_has_prefix(protocol, "TCP") && strcmp(protocol, "UNIX-STREAM") != 0)
			return false;
	}
	g_autofree char *info = file_text("/proc/%d/fdinfo/%d", tid, (int)r->rdi);
	const char *flags = info ? strstr(info, "flags:") : NULL;
	return flags && !(strtoul(flags + strlen("flags:"), NULL, 8) & O_NONBLOCK);
}

static bool is_caught(pid_t tid, int signal)
{
	struct proc_status status;
	return !proc_status_read(tid, &status) || proc_status_catches(&status, signal);
}

void transfer_resume(struct transfer *transfer, const struct target_thread *thread, int signal)
{
	struct user_regs_struct r;
	if (!target_registers(thread, &r) || (int64_t)r.orig_rax < 0 || r.cs != USER_CS_64)
		return;
	bool is_random = r.orig_rax == SYS_getrandom;
	unsigned long long *buffer = is_random ? &r.rdi : &r.rsi;
	unsigned long long *size = is_random ? &r.rsi : &r.rdx;
	uint64_t whole = MIN(*size, MOST_TRANSFER);
	if (!r.rax || r.rax >= whole || !(is_random || waits_for_all(thread->tid, &r)) ||
	    (signal && is_caught(thread->tid, signal)))
		return;
	if (!transfer->stub)
		transfer->stub = install_stub(thread);
	struct frame frame = { r.rax, r.rdi, r.rsi, r.rdx, r.orig_rax, r.rip };
	uint64_t frame_address = r.rsp - RED_ZONE_BYTES - sizeof(frame);
	if (!transfer->stub ||
	    !target_write(thread->process, frame_address, &frame, sizeof(frame), NULL))
		return;
	transfer->pc = r.rip;
	transfer->sp = r.rsp;
	*buffer += frame.done;
	*size = whole - frame.done;
	r.rax = frame.number;
	r.orig_rax = -1;
	r.rip = transfer->stub;
	r.rsp = frame_address;
	target_set_registers(thread, &r);
}

static bool is_interruption(int64_t result)
{
	return result == -EINTR || result <= -ERESTARTSYS;
}

void transfer_suspend(struct transfer *transfer, const struct target_thread *thread)
{
	struct user_regs_struct r;
	struct frame frame;
	if (!transfer->stub || !target_registers(thread, &r) ||
	    (r.rip != transfer->stub && r.rip != transfer->stub + SYSCALL_BYTES) ||
	    target_read(thread->process, r.rsp, &frame, sizeof(frame)) != sizeof(frame))
		return;
	bool returned = r.rip != transfer->stub, progressed = returned && (int64_t)r.rax > 0;
	// At an error or the end of the data it is over. Another try might raise another SIGPIPE.
	bool over = returned && !progressed && !is_interruption(r.rax);
	r.rax = frame.done + (progressed ? r.rax : 0);
	r.rdi = frame.rdi;
	r.rsi = frame.rsi;
	r.rdx = frame.rdx;
	r.orig_rax = over ? UINT64_MAX : frame.number;
	r.rip = frame.rip;
	r.rsp += sizeof(frame) + RED_ZONE_BYTES;
	target_set_registers(thread, &r);
}

void transfer_see_through(const struct transfer *transfer, uint64_t *pc, uint64_t *sp)
{
	if (transfer->stub && *pc == transfer->stub + SYSCALL_BYTES) {
		*pc = transfer->pc;
		*sp = transfer->sp;
	}
}
