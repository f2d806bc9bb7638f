#include "sample/perf_event.h"

#include <asm/perf_regs.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <sys/sysmacros.h>

#include "base/clock.h"
#include "base/io.h"

// In the order of perf's register numbers, which is that of a sample.
static const struct {
	uint8_t perf, dwarf;
} sampled_registers[] = {
	{ PERF_REG_X86_AX, DWARF_RAX },	 { PERF_REG_X86_BX, DWARF_RBX },
	{ PERF_REG_X86_CX, DWARF_RCX },	 { PERF_REG_X86_DX, DWARF_RDX },
	{ PERF_REG_X86_SI, DWARF_RSI },	 { PERF_REG_X86_DI, DWARF_RDI },
	{ PERF_REG_X86_BP, DWARF_RBP },	 { PERF_REG_X86_SP, DWARF_RSP },
	{ PERF_REG_X86_IP, DWARF_RIP },	 { PERF_REG_X86_R8, DWARF_R8 },
	{ PERF_REG_X86_R9, DWARF_R9 },	 { PERF_REG_X86_R10, DWARF_R10 },
	{ PERF_REG_X86_R11, DWARF_R11 }, { PERF_REG_X86_R12, DWARF_R12 },
	{ PERF_REG_X86_R13, DWARF_R13 }, { PERF_REG_X86_R14, DWARF_R14 },
	{ PERF_REG_X86_R15, DWARF_R15 },
};

// A sample takes this much of the ring, but the kernel copies only the stack that is in use.
enum {
	LEAST_STACK_BYTES = 8 << 10,
	USUAL_STACK_BYTES = 16 << 10,
	MOST_STACK_BYTES = 63 << 10,
};

size_t perf_event_ring_bytes(const struct sample_settings *settings)
{
	size_t sample_bytes = settings->callgraph == CALLGRAPH_DWARF ? MOST_STACK_BYTES : 1024;
	size_t wanted = sample_bytes * MAX(100 * NS_PER_MS / settings->period_ns, 32);
	size_t most = MIN(32 << 20, (256 << 20) / get_nprocs());
	size_t bytes = 256 << 10;
	while (bytes < wanted && 2 * bytes <= most)
		bytes *= 2;
	return bytes;
}

// Shorter stacks are better than a ring that overflows whenever we are late, as we are by 10 ms for
// the first sample in a library. Below what most stacks need, half the time has to do.
static size_t stack_bytes(size_t ring_bytes, uint64_t period_ns)
{
	size_t bytes = ring_bytes / MAX(24 * NS_PER_MS / period_ns, 16);
	bytes = MAX(bytes, MIN(2 * bytes, USUAL_STACK_BYTES));
	return CLAMP(bytes / 8 * 8, LEAST_STACK_BYTES, MOST_STACK_BYTES);
}

static void ask_for_stacks(struct perf_event_attr *attr, const struct sample_settings *settings,
			   size_t ring_bytes)
{
	attr->sample_type |= PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER;
	for (size_t i = 0; i < G_N_ELEMENTS(sampled_registers); i++)
		attr->sample_regs_user |= UINT64_C(1) << sampled_registers[i].perf;
	attr->exclude_callchain_kernel = attr->exclude_kernel || settings->kernel == KERNEL_NONE;
	attr->exclude_callchain_user = settings->callgraph != CALLGRAPH_FRAME_POINTER;
	if (settings->callgraph == CALLGRAPH_DWARF) {
		attr->sample_type |= PERF_SAMPLE_STACK_USER;
		attr->sample_stack_user = stack_bytes(ring_bytes, settings->period_ns);
	} else if (settings->callgraph == CALLGRAPH_BRANCH_RECORD) {
		attr->sample_type |= PERF_SAMPLE_BRANCH_STACK;
		attr->branch_sample_type = PERF_SAMPLE_BRANCH_USER | PERF_SAMPLE_BRANCH_CALL_STACK |
					   PERF_SAMPLE_BRANCH_NO_FLAGS |
					   PERF_SAMPLE_BRANCH_NO_CYCLES;
	}
}

static bool try_cycles(const struct perf_rings *rings, struct perf_event_attr *attr,
		       uint64_t period_ns)
{
	struct perf_event_attr cycles = *attr;
	cycles.type = PERF_TYPE_HARDWARE;
	cycles.config = PERF_COUNT_HW_CPU_CYCLES;
	cycles.freq = true;
	cycles.sample_freq = NS_PER_S / period_ns;
	// A rate is a whole number, and one counter sees only one kind of a hybrid's cores.
	if (cycles.sample_freq < 50 ||
	    g_file_test("/sys/bus/event_source/devices/cpu_atom", G_FILE_TEST_EXISTS) ||
	    !perf_rings_accept(rings, cycles))
		return false;
	*attr = cycles;
	return true;
}

bool perf_event_choose(const struct perf_rings *rings, const struct source_options *options,
		       struct sample_settings *settings, struct perf_event_attr *attr,
		       GError **error)
{
	g_autofree char *text = file_text("/proc/sys/kernel/perf_event_max_sample_rate");
	uint64_t most_rate = text ? strtoull(text, NULL, 10) : 0;
	if (most_rate)
		settings->period_ns = MAX(settings->period_ns, (NS_PER_S - 1) / most_rate + 1);

	*attr = (struct perf_event_attr){
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_CPU_CLOCK,
		.sample_period = settings->period_ns,
		.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID,
		.inherit = !options->main_thread || !options->no_children,
		.exclude_hv = true,
		.exclude_user = settings->kernel == KERNEL_ONLY,
		.mmap = true,
		.mmap2 = true,
		.comm = true,
		.comm_exec = true,
		.task = true,
	};
	attr->exclude_kernel = !perf_rings_accept(rings, *attr);
	if (attr->exclude_kernel && settings->kernel >= KERNEL_REQUIRED)
		return fail_with(
			error, ERROR_DENIED,
			"sampling the kernel is forbidden; run as root, or allow it with `sudo sysctl kernel.perf_event_paranoid=1`");
	attr->inherit_thread = attr->inherit && options->no_children;
	if (attr->inherit_thread)
		attr->inherit_thread = perf_rings_accept(rings, *attr); // Since Linux 5.13.

	attr->read_format = PERF_READ_LOST;
	if (!perf_rings_accept(rings, *attr))
		attr->read_format = 0;

	ask_for_stacks(attr, settings, perf_rings_bytes(rings));
	if (try_cycles(rings, attr, settings->period_ns))
		return true;
	if (settings->callgraph == CALLGRAPH_BRANCH_RECORD)
		return fail_with(
			error, ERROR_UNSUPPORTED,
			"this processor or virtual machine has no last branch record; use --callgraph-mode dwarf");
	return perf_rings_accept(rings, *attr) ||
	       fail_errno(error, "the kernel refuses a perf event on the CPU clock");
}

static void parse_chain(struct cursor *body, struct perf_sample *sample)
{
	uint64_t context = 0;
	for (uint64_t left = cursor_u64(body); left && !body->overrun; left--) {
		uint64_t address = cursor_u64(body);
		if (address >= (uint64_t)PERF_CONTEXT_MAX)
			context = address;
		else if (context == (uint64_t)PERF_CONTEXT_KERNEL &&
			 sample->kernel_count < PERF_MOST_ADDRESSES)
			sample->kernel[sample->kernel_count++] = address;
		else if (context == (uint64_t)PERF_CONTEXT_USER &&
			 sample->user_count < PERF_MOST_ADDRESSES)
			sample->user[sample->user_count++] = address;
	}
}

// The calls in progress. The first place is left for the instruction pointer.
static void parse_branches(struct cursor *body, struct perf_sample *sample)
{
	sample->user[0] = 0;
	sample->user_count = 1;
	for (uint64_t left = cursor_u64(body); left && !body->overrun; left--) {
		struct perf_branch_entry call;
		cursor_copy(body, &call, sizeof(call));
		// Like a return address, the byte after the call's first lies past a byte of it.
		if (sample->user_count < PERF_MOST_ADDRESSES)
			sample->user[sample->user_count++] = call.from + 1;
	}
}

bool perf_sample_parse(struct cursor *body, uint64_t sample_type, struct perf_sample *sample)
{
	sample->kernel_count = sample->user_count = sample->stack_size = 0;
	sample->stack = NULL;
	parse_chain(body, sample);
	if (sample_type & PERF_SAMPLE_BRANCH_STACK)
		parse_branches(body, sample);

	uint64_t abi = cursor_u64(body);
	sample->has_registers = abi == PERF_SAMPLE_REGS_ABI_64;
	sample->registers.known = (UINT32_C(1) << DWARF_REGISTERS) - 1;
	for (size_t i = 0; abi && i < G_N_ELEMENTS(sampled_registers); i++)
		sample->registers.value[sampled_registers[i].dwarf] = cursor_u64(body);
	if (abi && (sample_type & PERF_SAMPLE_BRANCH_STACK))
		sample->user[0] = sample->registers.value[DWARF_RIP];

	uint64_t room = sample_type & PERF_SAMPLE_STACK_USER ? cursor_u64(body) : 0;
	if (room) {
		sample->stack = cursor_bytes(body, room);
		uint64_t used = cursor_u64(body);
		sample->stack_size = MIN(used, room);
	}
	return !body->overrun;
}

bool perf_mapping_parse(struct cursor *body, struct mapping *mapping)
{
	cursor_u64(body); // The pid and tid.
	mapping->start = cursor_u64(body);
	mapping->end = mapping->start + cursor_u64(body);
	mapping->offset = cursor_u64(body);
	uint32_t high = cursor_u32(body), low = cursor_u32(body);
	mapping->device = makedev(high, low);
	mapping->inode = cursor_u64(body);
	cursor_u64(body); // The inode's generation.
	mapping->protection = (int)cursor_u32(body);
	mapping->shared = cursor_u32(body) & MAP_SHARED;
	const char *path = cursor_string(body);
	if (body->overrun)
		return false;
	mapping_set_path(mapping, path);
	if (!mapping->inode)
		mapping->offset = 0; // The kernel puts the address there.
	return true;
}
