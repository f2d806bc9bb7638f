#include "perf/sample_stacks.h"

#include <asm/perf_regs.h>
#include <inttypes.h>

#include "symbols/unwind.h"

enum {
	MAX_FRAMES = 1024
};

// The functions at one address, the outermost first.
struct named_address {
	uint64_t address;
	const struct region *region;
	int32_t pid; // Only without a region.
	size_t count;
	uint32_t functions[];
};

struct sample_stacks {
	struct unwind_target target;
	struct trace *trace;
	const struct pt_history *history;
	struct binaries *binaries;
	struct pt_code *code;
	struct unwinder *unwinder;
	GHashTable *named;
	const struct perf_fields *sample;
	size_t depth;
	uint64_t addresses[MAX_FRAMES]; // The innermost first; each inside its instruction.
	struct unwind_frame frames[MAX_FRAMES];
};

static unsigned named_hash(const void *named)
{
	return ((const struct named_address *)named)->address;
}

static int named_equal(const void *left, const void *right)
{
	const struct named_address *a = left, *b = right;
	return a->address == b->address && a->region == b->region && a->pid == b->pid;
}

static const struct region *region_at(const struct sample_stacks *stacks, uint64_t address)
{
	return pt_history_region(stacks->history, stacks->sample->pid, stacks->sample->time_ns,
				 address);
}

static struct module *module_at(struct unwind_target *target, uint64_t pc, uint64_t *bias)
{
	struct sample_stacks *stacks = (struct sample_stacks *)target;
	const struct region *region = region_at(stacks, pc);
	return region ? code_module(stacks->code, region, bias) : NULL;
}

struct sample_stacks *sample_stacks_new(struct trace *trace, const struct pt_history *history,
					struct binaries *binaries, struct pt_code *code)
{
	struct sample_stacks *stacks = g_new0(struct sample_stacks, 1);
	stacks->target.module_at = module_at;
	stacks->trace = trace;
	stacks->history = history;
	stacks->binaries = binaries;
	stacks->code = code;
	stacks->unwinder = unwinder_new();
	stacks->named = g_hash_table_new_full(named_hash, named_equal, g_free, NULL);
	return stacks;
}

void sample_stacks_free(struct sample_stacks *stacks)
{
	if (!stacks)
		return;
	unwinder_free(stacks->unwinder);
	g_hash_table_unref(stacks->named);
	g_free(stacks);
}

static uint32_t function_without_file(struct sample_stacks *stacks, const struct region *region,
				      uint64_t address)
{
	struct trace_function function = { "[unknown]", "", "", "", 0 };
	g_autofree char *number = NULL;
	const struct address_name *name =
		binaries_name_at(stacks->binaries, stacks->sample->pid ?: KERNEL_PID, address);
	if (name) {
		function.name = name->name;
		function.module = name->module;
	} else if (address_in_kernel(address)) {
		function.name = function.module = "[kernel]";
	} else if (region && *region->path == '/' && region->path[1] != '/') {
		function.module = strrchr(region->path, '/') + 1;
		number = g_strdup_printf("%s+0x%" PRIx64, function.module,
					 address - region->start + region->offset);
		function.name = number;
	}
	return trace_add_function(stacks->trace, &function);
}

static const struct named_address *name_address(struct sample_stacks *stacks, uint64_t address)
{
	const struct region *region = region_at(stacks, address);
	struct named_address key = { address, region, region ? 0 : stacks->sample->pid, 1 };
	struct named_address *named = g_hash_table_lookup(stacks->named, &key);
	if (named)
		return named;
	uint64_t bias;
	struct module *module = module_at(&stacks->target, address, &bias);
	struct trace_function frames[MODULE_MAX_INLINED];
	if (module)
		key.count = module_describe_address(module, address - bias, frames);
	named = g_malloc(sizeof(key) + key.count * sizeof(*key.functions));
	*named = key;
	for (size_t i = 0; i < key.count; i++)
		named->functions[i] = module ? trace_add_function(stacks->trace, &frames[i]) :
					       function_without_file(stacks, region, address);
	g_hash_table_add(stacks->named, named);
	return named;
}

static void add_address(struct sample_stacks *stacks, uint64_t address)
{
	if (stacks->depth < MAX_FRAMES)
		stacks->addresses[stacks->depth++] = address;
}

// Returns how many of the chain's addresses are in user code. Adds `most_user` of them.
static size_t add_chain(struct sample_stacks *stacks, size_t most_user)
{
	size_t user = 0;
	bool is_first = true; // In its context: not a return address.
	for (struct cursor c = stacks->sample->chain; cursor_left(&c);) {
		uint64_t address = cursor_u64(&c);
		bool is_mark = address >= (uint64_t)PERF_CONTEXT_MAX;
		if (!is_mark && address && (address_in_kernel(address) || user++ < most_user))
			add_address(stacks, address - !is_first);
		is_first = is_mark;
	}
	return user;
}

static void add_last_branches(struct sample_stacks *stacks)
{
	bool has_leaf = add_chain(stacks, 1);
	for (struct cursor c = stacks->sample->branches; cursor_left(&c); has_leaf = true) {
		struct perf_branch_entry call;
		cursor_copy(&c, &call, sizeof(call));
		if (!has_leaf)
			add_address(stacks, call.to);
		add_address(stacks, call.from);
	}
}

static struct unwind_registers registers_of(const struct perf_fields *sample)
{
	static const uint8_t numbers[DWARF_REGISTERS] = {
		PERF_REG_X86_AX,  PERF_REG_X86_DX,  PERF_REG_X86_CX,  PERF_REG_X86_BX,
		PERF_REG_X86_SI,  PERF_REG_X86_DI,  PERF_REG_X86_BP,  PERF_REG_X86_SP,
		PERF_REG_X86_R8,  PERF_REG_X86_R9,  PERF_REG_X86_R10, PERF_REG_X86_R11,
		PERF_REG_X86_R12, PERF_REG_X86_R13, PERF_REG_X86_R14, PERF_REG_X86_R15,
		PERF_REG_X86_IP,
	};
	struct unwind_registers registers = { 0 };
	uint64_t recorded = sample->event->attr.sample_regs_user;
	for (unsigned i = 0; i < DWARF_REGISTERS; i++) {
		uint64_t bit = UINT64_C(1) << numbers[i];
		struct cursor c = sample->registers;
		cursor_seek(&c, __builtin_popcountll(recorded & (bit - 1)) * sizeof(uint64_t));
		registers.value[i] = cursor_u64(&c);
		registers.known |= (recorded & bit && !c.overrun) << i;
	}
	return registers;
}

static void add_unwound(struct sample_stacks *stacks, const struct unwind_registers *registers)
{
	add_chain(stacks, 0);
	stacks->target.stack = stacks->sample->stack.data;
	stacks->target.stack_size = stacks->sample->stack.size;
	stacks->target.stack_address = registers->value[DWARF_RSP];
	size_t count = unwind(stacks->unwinder, &stacks->target, registers, stacks->frames,
			      MAX_FRAMES, NULL);
	for (size_t i = 0; i < count; i++) {
		bool interrupted = !i || stacks->frames[i - 1].signal_frame;
		add_address(stacks, stacks->frames[i].pc - !interrupted);
	}
}

uint32_t sample_stacks_add(struct sample_stacks *stacks, const struct perf_fields *sample)
{
	stacks->sample = sample;
	stacks->depth = 0;
	struct unwind_registers registers = registers_of(sample);
	uint32_t needed = 1 << DWARF_RIP | 1 << DWARF_RSP;
	if (sample->stack.size && (registers.known & needed) == needed)
		add_unwound(stacks, &registers);
	else if (sample->event->attr.branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK)
		add_last_branches(stacks);
	else
		add_chain(stacks, SIZE_MAX);
	if (!stacks->depth && sample->ip)
		add_address(stacks, sample->ip);
	uint32_t stack = NO_STACK;
	while (stacks->depth--) {
		const struct named_address *named =
			name_address(stacks, stacks->addresses[stacks->depth]);
		for (size_t i = 0; i < named->count; i++)
			stack = trace_add_stack(stacks->trace, stack, named->functions[i]);
	}
	return stack;
}
