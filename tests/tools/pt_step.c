// pt-step LOG FUNCTION PROGRAM [ARG...]
//
// Single-steps every thread and child of a program, from its first call of FUNCTION, and logs
// each branch. tests/e2e/pt encodes the log as Intel PT. The lines, with addresses in hexadecimal:
//
//	map PID START END OFFSET PATH
//	thread PID TID PARENT_PID
//	exec PID
//	KIND TID FROM NEXT TO SP INSTRUCTIONS
//
// NEXT is the instruction after FROM, and SP the stack pointer at TO. A `syscall` or `interrupt`
// leaves user code, and a `resume` comes back to it.
#include <Zydis/Zydis.h>
#include <err.h>
#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "symbols/module.h"
#include "target/proc.h"

struct task {
	pid_t pid, tid;
	unsigned execs;
	bool in_kernel;
	uint64_t at, next; // The instruction being stepped, and the one after it.
	const char *kind; // NULL unless that is a branch.
	unsigned instructions;
};

static FILE *log_file;
static GHashTable *tasks;
static GHashTable *logged_maps;

// Like perf, it does not repeat what a child has from its parent.
static void log_maps(const struct task *task)
{
	g_autoptr(GArray) maps = maps_read(task->pid, NULL);
	for (size_t i = 0; maps && i < maps->len; i++) {
		const struct mapping *map = &g_array_index(maps, struct mapping, i);
		if (!mapping_is_code(map))
			continue;
		if (g_hash_table_add(logged_maps,
				     g_strdup_printf("%u %" PRIx64, task->execs, map->start)))
			fprintf(log_file, "map %d %" PRIx64 " %" PRIx64 " %" PRIx64 " %s\n",
				task->pid, map->start, map->end, map->offset, map->path);
	}
}

static void log_branch(struct task *task, const char *kind, uint64_t to, uint64_t sp)
{
	fprintf(log_file, "%s %d %" PRIx64 " %" PRIx64 " %" PRIx64 " %" PRIx64 " %u\n", kind,
		task->tid, task->at, task->next, to, sp, task->instructions);
	task->instructions = 0;
}

static const char *kind_of(const ZydisDecodedInstruction *instruction)
{
	bool direct = instruction->raw.imm[0].is_relative;
	switch (instruction->meta.category) {
	case ZYDIS_CATEGORY_CALL:
		return direct ? "call" : "icall";
	case ZYDIS_CATEGORY_UNCOND_BR:
		return direct ? "jump" : "ijump";
	case ZYDIS_CATEGORY_COND_BR:
		return "cond";
	case ZYDIS_CATEGORY_RET:
		return "ret";
	case ZYDIS_CATEGORY_SYSCALL:
		return "syscall";
	default:
		return NULL;
	}
}

static void look_ahead(struct task *task, uint64_t address)
{
	long code[2];
	for (size_t i = 0; i < G_N_ELEMENTS(code); i++)
		code[i] = ptrace(PTRACE_PEEKTEXT, task->tid, address + i * sizeof(long), 0);
	ZydisDecoder decoder;
	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	ZydisDecodedInstruction instruction;
	if (!ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, NULL, code, sizeof(code),
							&instruction)))
		errx(1, "no instruction at %" PRIx64, address);
	task->at = address;
	task->next = address + instruction.length;
	task->kind = kind_of(&instruction);
	task->instructions++;
}

static struct task *task_of(pid_t tid)
{
	struct task *task = g_hash_table_lookup(tasks, GINT_TO_POINTER(tid));
	if (task)
		return task;
	struct proc_status status;
	if (!proc_status_read(tid, &status))
		errx(1, "thread %d is gone", tid);
	task = g_new(struct task, 1);
	*task = (struct task){ .pid = status.pid, .tid = tid, .in_kernel = true };
	g_hash_table_insert(tasks, GINT_TO_POINTER(tid), task);
	fprintf(log_file, "thread %d %d %d\n", status.pid, tid, status.parent);
	return task;
}

// The thread has run one instruction, or come back from the kernel.
static void step(struct task *task)
{
	struct user_regs_struct registers;
	if (ptrace(PTRACE_GETREGS, task->tid, 0, &registers) < 0)
		return;
	if (task->in_kernel)
		log_maps(task);
	if (task->in_kernel || task->kind)
		log_branch(task, task->in_kernel ? "resume" : task->kind, registers.rip,
			   registers.rsp);
	look_ahead(task, registers.rip);
	task->in_kernel = !g_strcmp0(task->kind, "syscall");
	if (task->in_kernel)
		log_branch(task, "syscall", 0, registers.rsp);
	ptrace(PTRACE_SINGLESTEP, task->tid, 0, 0);
}

static void follow(pid_t tid, int status)
{
	struct task *task = task_of(tid);
	int event = status >> 16, number = WSTOPSIG(status);
	if (event == PTRACE_EVENT_EXEC) {
		task->execs++;
		fprintf(log_file, "exec %d\n", task->pid);
	}
	if (!event && (number == SIGTRAP || number == SIGSTOP)) {
		step(task);
		return;
	}
	if (!task->in_kernel)
		log_branch(task, "interrupt", 0, 0);
	task->in_kernel = true;
	ptrace(PTRACE_SINGLESTEP, tid, 0, event ? 0 : number);
}

static uint64_t find_function(pid_t pid, const char *name)
{
	g_autoptr(module_t) module = module_open_program(pid, NULL, NULL);
	const struct module_function *function =
		module ? module_function_named(module, name) : NULL;
	if (!function)
		errx(1, "the program has no function %s", name);
	return function->address + proc_auxv(pid, AT_ENTRY) - module_info(module)->entry;
}

// Lets the program run freely up to the function. Returns the thread that reached it.
static pid_t run_to(pid_t pid, uint64_t address)
{
	long word = ptrace(PTRACE_PEEKTEXT, pid, address, 0);
	ptrace(PTRACE_POKETEXT, pid, address, (word & ~0xffL) | 0xcc);
	int status = 0;
	pid_t tid = pid;
	do {
		bool is_ours = WSTOPSIG(status) == SIGTRAP || WSTOPSIG(status) == SIGSTOP;
		ptrace(PTRACE_CONT, tid, 0, is_ours ? 0 : WSTOPSIG(status));
		tid = waitpid(-1, &status, __WALL);
		if (tid < 0)
			errx(1, "the program ended before the function");
	} while (!WIFSTOPPED(status) || status >> 8 != SIGTRAP);
	ptrace(PTRACE_POKETEXT, tid, address, word);
	ptrace(PTRACE_POKEUSER, tid, offsetof(struct user_regs_struct, rip), address);
	return tid;
}

int main(int argc, char **argv)
{
	if (argc < 4)
		errx(2, "usage: pt-step LOG FUNCTION PROGRAM [ARG...]");
	log_file = fopen(argv[1], "we");
	if (!log_file)
		err(1, "%s", argv[1]);
	tasks = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	logged_maps = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	// Each step is two context switches, which cost far less on one CPU.
	cpu_set_t here;
	CPU_ZERO(&here);
	CPU_SET(sched_getcpu(), &here);
	sched_setaffinity(0, sizeof(here), &here);
	pid_t pid = fork();
	if (!pid) {
		ptrace(PTRACE_TRACEME, 0, 0, 0);
		execv(argv[3], argv + 3);
		err(127, "%s", argv[3]);
	}
	int status;
	waitpid(pid, &status, 0);
	ptrace(PTRACE_SETOPTIONS, pid, 0,
	       PTRACE_O_EXITKILL | PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEEXEC);
	step(task_of(run_to(pid, find_function(pid, argv[2]))));
	int result = 1;
	for (pid_t tid; (tid = waitpid(-1, &status, __WALL)) > 0;) {
		if (WIFSTOPPED(status))
			follow(tid, status);
		else if (tid == pid && WIFEXITED(status))
			result = WEXITSTATUS(status);
	}
	return fclose(log_file) ? 1 : result;
}
