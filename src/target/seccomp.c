#include "target/seccomp.h"

#include <linux/filter.h>
#include <string.h>
#include <sys/ptrace.h>
#include <unistd.h>

#include "base/io.h"

unsigned seccomp_trusted_filters(const struct proc_status *status)
{
	static const char *const managers[] = { "systemd", "containerd-shim", "conmon", "runc",
						"crun",	   "docker-init",     "tini",	NULL };
	if (!status->seccomp_filters)
		return 0;
	// A process hands down its filters, and the first to have them either got them from a
	// manager or made them itself. Its own are an allow-list of unknown content.
	struct proc_status own = { 0 }, ancestor = *status;
	pid_t parent;
	do
		parent = ancestor.parent;
	while (parent && proc_status_read(parent, &ancestor) &&
	       ancestor.seccomp_filters >= status->seccomp_filters);
	g_autofree char *name = file_text("/proc/%d/comm", parent);
	if (!parent || (name && g_strv_contains(managers, name)))
		return status->seccomp_filters;
	proc_status_read(getpid(), &own);
	return own.seccomp_filters;
}

GPtrArray *seccomp_filters_read(pid_t tid, unsigned trusted, GError **error)
{
	g_autoptr(GPtrArray) filters =
		g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
	struct proc_status status;
	if (!proc_status_read(tid, &status) || status.seccomp_mode == SECCOMP_MODE_DISABLED)
		return g_steal_pointer(&filters);
	if (status.seccomp_mode == SECCOMP_MODE_STRICT) {
		g_set_error(error, REARVIEW_ERROR, ERROR_UNSUPPORTED,
			    "it runs in strict seccomp mode");
		return NULL;
	}
	g_autofree struct sock_filter *code = g_new(struct sock_filter, BPF_MAXINSNS);
	for (long count;
	     (count = ptrace(PTRACE_SECCOMP_GET_FILTER, tid, (long)filters->len, code)) > 0;)
		g_ptr_array_add(filters, g_bytes_new(code, count * sizeof(*code)));
	if (filters->len || status.seccomp_filters <= trusted || g_getenv("REARVIEW_TRUST_SECCOMP"))
		return g_steal_pointer(&filters);
	g_set_error(
		error, REARVIEW_ERROR, ERROR_UNSUPPORTED,
		"it has a seccomp filter of its own, which only root can check (run as root, or set "
		"REARVIEW_TRUST_SECCOMP=1 if it allows memfd_create, mmap, mremap, munmap and madvise)");
	return NULL;
}

static uint32_t calculate(unsigned operation, uint32_t a, uint32_t b)
{
	switch (operation) {
	case BPF_ADD:
		return a + b;
	case BPF_SUB:
		return a - b;
	case BPF_MUL:
		return a * b;
	case BPF_DIV:
		return b ? a / b : 0;
	case BPF_AND:
		return a & b;
	case BPF_OR:
		return a | b;
	case BPF_XOR:
		return a ^ b;
	case BPF_LSH:
		return a << (b & 31);
	case BPF_RSH:
		return a >> (b & 31);
	default:
		return -a;
	}
}

static uint32_t jump_distance(struct sock_filter op, uint32_t a, uint32_t b)
{
	switch (BPF_OP(op.code)) {
	case BPF_JEQ:
		return a == b ? op.jt : op.jf;
	case BPF_JGT:
		return a > b ? op.jt : op.jf;
	case BPF_JGE:
		return a >= b ? op.jt : op.jf;
	case BPF_JSET:
		return a & b ? op.jt : op.jf;
	default:
		return op.k;
	}
}

static uint32_t load(struct sock_filter op, const struct seccomp_data *call, const uint32_t *memory)
{
	uint32_t value = op.k;
	if (BPF_MODE(op.code) == BPF_ABS && op.k <= sizeof(*call) - sizeof(value))
		memcpy(&value, (const char *)call + op.k, sizeof(value));
	else if (BPF_MODE(op.code) == BPF_MEM)
		value = memory[op.k % BPF_MEMWORDS];
	else if (BPF_MODE(op.code) == BPF_LEN)
		value = sizeof(*call);
	return value;
}

static uint32_t run_filter(GBytes *filter, const struct seccomp_data *call)
{
	size_t size;
	const struct sock_filter *code = g_bytes_get_data(filter, &size);
	uint32_t a = 0, x = 0, memory[BPF_MEMWORDS] = { 0 };
	for (size_t pc = 0; pc < size / sizeof(*code); pc++) {
		struct sock_filter op = code[pc];
		uint32_t operand = BPF_SRC(op.code) == BPF_X ? x : op.k;
		switch (BPF_CLASS(op.code)) {
		case BPF_LD:
			a = load(op, call, memory);
			break;
		case BPF_LDX:
			x = load(op, call, memory);
			break;
		case BPF_ST:
			memory[op.k % BPF_MEMWORDS] = a;
			break;
		case BPF_STX:
			memory[op.k % BPF_MEMWORDS] = x;
			break;
		case BPF_ALU:
			a = calculate(BPF_OP(op.code), a, operand);
			break;
		case BPF_JMP:
			pc += jump_distance(op, a, operand);
			break;
		case BPF_RET:
			return BPF_RVAL(op.code) == BPF_A ? a : op.k;
		default:
			if (BPF_MISCOP(op.code) == BPF_TAX)
				x = a;
			else
				a = x;
		}
	}
	return SECCOMP_RET_KILL_PROCESS;
}

bool seccomp_filters_allow(const GPtrArray *filters, const struct seccomp_data *call)
{
	for (size_t i = 0; i < filters->len; i++) {
		uint32_t action = run_filter(filters->pdata[i], call) & SECCOMP_RET_ACTION_FULL;
		if (action != SECCOMP_RET_ALLOW && action != SECCOMP_RET_LOG)
			return false;
	}
	return true;
}
