#include "target/table.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/io.h"

static GHashTable *threads_by_id(void)
{
	static GHashTable *table;
	if (!table)
		table = g_hash_table_new(NULL, NULL);
	return table;
}

struct target_process *table_add_process(struct target *target, pid_t pid)
{
	struct target_process *process = g_new(struct target_process, 1);
	*process = (struct target_process){
		.pid = pid, .threads = g_ptr_array_new(), .target = target, .memory_fd = -1
	};
	g_ptr_array_add(target->processes, process);
	return process;
}

static int open_memory(pid_t tid)
{
	char path[32];
	snprintf(path, sizeof(path), "/proc/%d/mem", tid);
	return open(path, O_RDWR | O_CLOEXEC);
}

void table_open_memory(struct target_process *process)
{
	fd_close(&process->memory_fd);
	process->memory_tid = target_proc_id(process);
	process->memory_fd = open_memory(process->memory_tid);
}

struct target_thread *table_add_thread(struct target_process *process, pid_t tid)
{
	struct target_thread *thread = g_new(struct target_thread, 1);
	*thread = (struct target_thread){ .tid = tid, .process = process };
	g_ptr_array_add(process->threads, thread);
	g_hash_table_insert(threads_by_id(), GINT_TO_POINTER(tid), thread);
	return thread;
}

struct target_thread *table_find_thread(pid_t tid)
{
	return g_hash_table_lookup(threads_by_id(), GINT_TO_POINTER(tid));
}

static gboolean is_of_process(void *tid, void *thread, void *pid)
{
	return ((struct target_thread *)thread)->process->pid == GPOINTER_TO_INT(pid);
}

struct target_process *table_find_process(pid_t pid)
{
	// Its main thread may have ended.
	struct target_thread *thread = table_find_thread(pid);
	if (!thread)
		thread = g_hash_table_find(threads_by_id(), is_of_process, GINT_TO_POINTER(pid));
	return thread ? thread->process : NULL;
}

GList *table_threads(void)
{
	return g_hash_table_get_values(threads_by_id());
}

void table_rename_thread(struct target_thread *thread, pid_t tid)
{
	g_hash_table_remove(threads_by_id(), GINT_TO_POINTER(thread->tid));
	thread->tid = tid;
	g_hash_table_insert(threads_by_id(), GINT_TO_POINTER(tid), thread);
}

void table_remove_thread(struct target_thread *thread)
{
	struct target_process *process = thread->process;
	notify(thread, gone);
	g_hash_table_remove(threads_by_id(), GINT_TO_POINTER(thread->tid));
	g_ptr_array_remove(process->threads, thread);
	g_free(thread);
	if (process->threads->len)
		return;
	g_ptr_array_remove(process->target->processes, process);
	g_ptr_array_unref(process->threads);
	fd_close(&process->memory_fd);
	g_free(process);
}

struct target_process *target_find(const struct target *target, pid_t pid)
{
	for (size_t i = 0; i < target->processes->len; i++) {
		struct target_process *process = target->processes->pdata[i];
		if (process->pid == pid)
			return process;
	}
	return NULL;
}

const GPtrArray *target_processes(const struct target *target)
{
	return target->processes;
}

pid_t target_proc_id(const struct target_process *process)
{
	return ((struct target_thread *)process->threads->pdata[0])->tid;
}

bool target_registers(const struct target_thread *thread, struct user_regs_struct *registers)
{
	return ptrace(PTRACE_GETREGS, thread->tid, 0, registers) == 0;
}

bool target_set_registers(const struct target_thread *thread,
			  const struct user_regs_struct *registers)
{
	return ptrace(PTRACE_SETREGS, thread->tid, 0, registers) == 0;
}

bool target_has_memory(const struct target_process *process)
{
	return process->memory_fd >= 0;
}

size_t target_read(const struct target_process *process, uint64_t address, void *data, size_t size)
{
	ssize_t count = pread(process->memory_fd, data, size, (off_t)address);
	return MAX(count, 0);
}

bool target_write(const struct target_process *process, uint64_t address, const void *data,
		  size_t size, GError **error)
{
	ssize_t count = pwrite(process->memory_fd, data, size, (off_t)address);
	// With proc_mem.force_override=ptrace, a descriptor writes to read-only pages only while
	// its thread lives.
	if (count < 0 && errno == EIO && process->memory_tid != target_proc_id(process)) {
		g_auto(scoped_fd) fd = open_memory(target_proc_id(process));
		count = fd < 0 ? -1 : pwrite(fd, data, size, (off_t)address);
	}
	if (count == (ssize_t)size)
		return true;
	if (count >= 0)
		errno = count ? EFAULT : ESRCH;
	return fail_errno(error, "cannot write the memory of process %d at 0x%" PRIx64,
			  process->pid, address);
}

// This process is not its own tracer either.
static void *write_own_page(void *unused)
{
	void *page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (page == MAP_FAILED)
		return NULL;
	g_auto(scoped_fd) fd = open("/proc/self/mem", O_RDWR | O_CLOEXEC);
	bool written = fd >= 0 && pwrite(fd, "", 1, (off_t)page) == 1;
	munmap(page, 1);
	return GINT_TO_POINTER(written);
}

bool target_takes_any_writer(void)
{
	static GOnce once = G_ONCE_INIT;
	return g_once(&once, write_own_page, NULL);
}

size_t target_load(const struct target_thread *thread, uint64_t address, void *data, size_t size)
{
	struct iovec ours = { data, size }, theirs = { (void *)address, size };
	ssize_t count = process_vm_readv(thread->tid, &ours, 1, &theirs, 1, 0);
	return MAX(count, 0);
}

bool target_store(const struct target_thread *thread, uint64_t address, const void *data,
		  size_t size)
{
	struct iovec ours = { (void *)data, size }, theirs = { (void *)address, size };
	return process_vm_writev(thread->tid, &ours, 1, &theirs, 1, 0) == (ssize_t)size;
}
