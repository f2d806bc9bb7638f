// An ELF file, with all that is read from it: symbols, unwind rules and DWARF.
#include "fuzz.h"

#include "symbols/module_private.h"
#include "symbols/unwind.h"

static struct module *subject;

static struct module *module_at(struct unwind_target *target, uint64_t pc, uint64_t *bias)
{
	*bias = 0;
	return subject;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_unsetenv("DEBUGINFOD_URLS");
	struct elf_file *file = elf_file_take(g_memdup2(data, size), size, "input", true, NULL);
	if (!file)
		return 0;
	subject = module_new(file, "/nonexistent/input");
	struct unwinder *unwinder = unwinder_new();
	struct unwind_target target = { module_at, .stack = data, .stack_size = size };
	size_t count;
	const struct module_function *functions = module_functions(subject, &count);
	for (size_t i = 0; i < MIN(count, 16); i++) {
		uint64_t address = functions[i].address + functions[i].size / 2;
		struct trace_function described[MODULE_MAX_INLINED];
		module_describe_address(subject, address, described);
		struct unwind_frame frames[8];
		struct unwind_registers registers = unwind_registers_at(address, 64);
		unwind(unwinder, &target, &registers, frames, G_N_ELEMENTS(frames), NULL);
	}
	uint64_t address;
	module_symbol_address(subject, "absent", &address);
	unwinder_free(unwinder);
	module_free(subject);
	return 0;
}
