#include "support.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <execinfo.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/auxv.h>
#include <ucontext.h>
#include <unistd.h>

#include "base/io.h"
#include "symbols/address_names.h"
#include "symbols/lines.h"
#include "symbols/module_private.h"
#include "symbols/unwind.h"

static struct module *open_at(const void *address, uint64_t *bias)
{
	g_autoptr(GArray) maps = maps_read(getpid(), NULL);
	const struct mapping *mapping = maps_find(maps, (uintptr_t)address);
	if (!mapping || !mapping_is_code(mapping))
		return NULL;
	g_autoptr(GError) error = NULL;
	struct module *module = module_open_mapping(getpid(), mapping, NULL, &error);
	assert_no_error(error);
	assert_true(module_bias(module, mapping, bias));
	return module;
}

static void reads_libc(void **state)
{
	uint64_t bias = 0, address;
	g_autoptr(module_t) libc = open_at(getppid, &bias);
	assert_string_equal(module_info(libc)->soname, "libc.so.6");
	assert_true(module_is_named(libc, "libc"));
	assert_true(module_symbol_address(libc, "getppid", &address));
	assert_int_equal(address + bias, (uintptr_t)getppid);

	const struct module_function *function = module_function_named(libc, "__libc_free");
	assert_string_equal(function->symbol, "free");
	assert_ptr_equal(module_function_at(libc, function->address + function->size - 1),
			 function);
	assert_true(module_function_named(libc, "strlen")->flags & FUNCTION_IFUNC);

	g_autoptr(module_t) again = module_open(module_info(libc)->path, NULL, NULL);
	assert_ptr_equal(again, libc);
}

static void a_name_and_an_inode_identify_a_file(void **state)
{
	uint64_t bias = 0;
	g_autoptr(module_t) self = open_at(open_at, &bias);
	g_autoptr(GArray) maps = maps_read(getpid(), NULL);
	struct mapping mapping = *maps_find(maps, (uintptr_t)open_at);
	mapping.device++;
	g_autoptr(module_t) same = module_open_mapping(getpid(), &mapping, NULL, NULL);
	assert_ptr_equal(same, self);

	mapping.deleted = true;
	g_autoptr(module_t) nameless = module_open_mapping(getpid(), &mapping, NULL, NULL);
	assert_ptr_not_equal(nameless, self);
	mapping.deleted = false;
	mapping.inode++;
	assert_null(module_open_mapping(getpid(), &mapping, NULL, NULL));
}

static void saves_the_vdso(void **state)
{
	uint64_t bias = 0;
	if (!getauxval(AT_SYSINFO_EHDR))
		skip();
	g_autoptr(module_t) vdso = open_at((void *)getauxval(AT_SYSINFO_EHDR), &bias);
	g_autofree char *folder = g_dir_make_tmp("rearview-XXXXXX", NULL);
	g_autoptr(json_t) saved = module_save(vdso, folder, NULL);
	g_autoptr(module_t) restored = module_restore(saved, folder, NULL, NULL);
	assert_non_null(module_function_named(restored, "__vdso_clock_gettime"));

	g_autofree char *copy =
		g_build_filename(folder, json_string_value(json_object_get(saved, "copy")), NULL);
	assert_int_equal(unlink(copy) | rmdir(folder), 0);
	g_autoptr(GError) error = NULL;
	assert_null(module_restore(saved, folder, NULL, &error));
	assert_error_has(error, "--symfs");
}

static void assert_refused(size_t size, size_t offset, uint8_t byte, const char *part)
{
	g_autoptr(module_t) self = module_open("/proc/self/exe", NULL, NULL);
	uint8_t *image = g_memdup2(module_info(self)->image, size);
	image[offset] = byte;
	g_autoptr(GError) error = NULL;
	assert_null(elf_file_take(image, size, "subject", true, &error));
	assert_error_has(error, part);
}

static void refuses_what_it_cannot_trace(void **state)
{
	assert_refused(4096, 0, '#', "not an ELF");
	assert_refused(4096, EI_CLASS, ELFCLASS32, "32-bit");
	assert_refused(4096, offsetof(Elf64_Ehdr, e_machine), EM_AARCH64, "another processor");
	assert_refused(4096, offsetof(Elf64_Ehdr, e_type), ET_REL, "linked program");
	assert_refused(4096, EI_PAD, 0, "damaged ELF file: it is cut short");
	assert_refused(20, EI_PAD, 0, "header is cut short");
	g_autoptr(GError) error = NULL;
	assert_null(module_open("/", NULL, &error));
	assert_error_has(error, "not a regular file");
}

static const uint32_t declared_line = __LINE__ + 1;
static __attribute__((noinline)) uint32_t marked_function(void)
{
	return print_message("%s", ""), __LINE__;
}

static void finds_files_and_lines(void **state)
{
	uint64_t bias = 0;
	uint32_t line = marked_function();
	g_autoptr(module_t) self = open_at(marked_function, &bias);
	const struct module_function *function =
		module_function_at(self, (uintptr_t)marked_function - bias);
	struct trace_function description;
	module_describe(self, function, &description);
	assert_string_equal(description.name, "marked_function");
	assert_true(g_str_has_suffix(description.file, "/tests/unit/test_module.c"));
	assert_int_equal(description.line, declared_line);

	g_autoptr(GArray) places = module_line_places(self, "unit/test_module.c", line);
	assert_int_equal(places->len, 1);
	struct line_place place = g_array_index(places, struct line_place, 0);
	assert_int_equal(place.line, line);
	assert_ptr_equal(module_function_at(self, place.address), function);
	g_autoptr(GArray) none = module_line_places(self, "st_module.c", line);
	assert_int_equal(none->len, 0);
}

struct comparison {
	Dwarf_CFI *oracle;
	size_t rows;
};

static bool compare_row(const struct cfi_row *row, void *context)
{
	struct comparison *comparison = context;
	g_autofree Dwarf_Frame *frame = NULL;
	Dwarf_Op *ops, spare[3];
	size_t count;
	assert_int_equal(dwarf_cfi_addrframe(comparison->oracle, row->end - 1, &frame), 0);
	if (row->cfa.kind == CFI_REGISTER) {
		assert_int_equal(dwarf_frame_cfa(frame, &ops, &count), 0);
		assert_int_equal(ops[0].number, row->cfa.base);
		assert_int_equal(ops[0].number2, row->cfa.offset);
	}
	for (int number = 0; number < DWARF_REGISTERS; number++) {
		assert_int_equal(dwarf_frame_register(frame, number, spare, &ops, &count), 0);
		bool saved = count == 2 && ops[0].atom == DW_OP_call_frame_cfa &&
			     ops[1].atom == DW_OP_plus_uconst;
		const struct cfi_rule *rule = &row->registers[number];
		assert_int_equal(saved ? ops[1].number : 0,
				 rule->kind == CFI_AT_OFFSET ? rule->offset : 0);
	}
	comparison->rows++;
	return true;
}

static void unwind_rules_equal_libdws(void **state)
{
	uint64_t bias = 0;
	g_autoptr(module_t) libc = open_at(getppid, &bias);
	g_auto(scoped_fd) fd = open(module_info(libc)->path, O_RDONLY);
	elf_version(EV_CURRENT);
	Elf *elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
	struct comparison comparison = { dwarf_getcfi_elf(elf), 0 };
	size_t count;
	const struct module_function *functions = module_functions(libc, &count);
	for (size_t i = 0; i < count; i++)
		assert_true(!functions[i].fde ||
			    cfi_each_row(libc, functions[i].fde, compare_row, &comparison));
	assert_true(comparison.rows > 10000);
	dwarf_cfi_end(comparison.oracle);
	elf_end(elf);
}

// As in libgcrypt: the frame is found through a saved stack pointer, and then by a register again.
__asm__(".text; .type realigning, @function; realigning: .cfi_startproc\n"
	"push %rbx; .cfi_def_cfa_offset 16\n"
	"push %rsp; .cfi_escape 0x0f, 5, 0x77, 0, 0x06, 0x23, 16\n"
	"nop; .cfi_remember_state; .cfi_def_cfa %rsp, 24\n"
	"nop; .cfi_restore_state\n"
	"pop %rsp; .cfi_def_cfa_register %rsp\n"
	"pop %rbx; .cfi_def_cfa_offset 8\n"
	"ret; .cfi_endproc; .size realigning, . - realigning");

static void an_offset_outlasts_an_expression(void **state)
{
	uint64_t bias = 0;
	g_autoptr(module_t) self = open_at(open_at, &bias);
	const struct module_function *function = module_function_named(self, "realigning");
	struct cfi_row row;
	assert_true(cfi_row_at(self, function->address + function->size - 2, &row));
	assert_int_equal(row.cfa.kind, CFI_REGISTER);
	assert_int_equal(row.cfa.base, DWARF_RSP);
	assert_int_equal(row.cfa.offset, 16);
}

static struct module *own_module_at(struct unwind_target *target, uint64_t pc, uint64_t *bias)
{
	struct module *module = open_at((void *)pc, bias);
	module_unref(module); // The cache keeps it.
	return module;
}

__attribute__((no_sanitize("address"))) static bool read_own(struct unwind_target *target,
							     uint64_t address, uint64_t *word)
{
	*word = *(const uint64_t *)address;
	return true;
}

static size_t frames_compared, signal_frames;

static void compare_with_backtrace(int number)
{
	void *expected[64];
	int depth = backtrace(expected, G_N_ELEMENTS(expected));
	ucontext_t here;
	getcontext(&here);
	struct unwind_registers registers = unwind_registers_at(here.uc_mcontext.gregs[REG_RIP],
								here.uc_mcontext.gregs[REG_RSP]);
	// Unoptimised, this function finds its frame by the frame pointer.
	registers.value[DWARF_RBP] = here.uc_mcontext.gregs[REG_RBP];
	registers.known |= 1U << DWARF_RBP;
	struct unwind_target target = { .module_at = own_module_at, .read = read_own };
	struct unwind_frame frames[64];
	bool complete;
	g_autoptr(unwinder_t) unwinder = unwinder_new();
	size_t count = unwind(unwinder, &target, &registers, frames, 64, &complete);
	for (size_t i = 1; complete && i < count; i++) {
		if (frames[count - i].pc != (uintptr_t)expected[depth - i])
			return;
		signal_frames += frames[count - i].signal_frame;
	}
	frames_compared = complete ? count : 0;
}

static void unwinds_like_backtrace(void **state)
{
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = compare_with_backtrace }, NULL);
	raise(SIGUSR1);
	assert_true(frames_compared > 6);
	assert_int_equal(signal_frames, 1);
}

static void parses_maps(void **state)
{
	g_autoptr(GArray) maps =
		maps_parse("3000-4000 rw-s 00000000 00:00 0 \nnot a mapping\n"
			   "1000-2000 r-xp 00005000 fd:01 77   /a b\\012c (deleted)");
	assert_int_equal(maps->len, 2);
	const struct mapping *mapping = maps_find(maps, 0x1fff);
	assert_string_equal(mapping->path, "/a b\nc");
	assert_true(mapping->deleted && mapping_is_code(mapping));
	assert_int_equal(mapping->offset, 0x5000);
	assert_int_equal(mapping->inode, 77);
	assert_null(maps_find(maps, 0x2000));
}

static void parses_perf_maps(void **state)
{
	static const char text[] =
		"\xef\xbb\xbf"
		"1000 100 old one\r\n\r\n1000 name\n0x1040 0x10 new\nffffffffffffffff 2 x";
	size_t size = sizeof(text) - 1;
	g_autoptr(address_names_t) names = perf_map_parse(guarded_copy(text, size), size);
	assert_string_equal(address_names_find(names, 0x1000)->name, "old one");
	assert_string_equal(address_names_find(names, 0x104f)->name, "new");
	assert_string_equal(address_names_find(names, 0x1050)->name, "old one");
	assert_null(address_names_find(names, 0x1100));
	g_autofree char *complaint = perf_map_complaint(names, "map");
	assert_non_null(strstr(complaint, "2 malformed lines, the first at line 3"));
}

static void parses_kallsyms(void **state)
{
	static const char text[] = "ffff1000 T first\nffff1040 d data\nffff2000 t second\t[ext4]\n"
				   "0000000000000000 T hidden\n";
	g_autoptr(address_names_t) names = kallsyms_parse(text, sizeof(text) - 1);
	assert_string_equal(address_names_find(names, 0xffff103f)->name, "first");
	assert_null(address_names_find(names, 0xffff1040));
	assert_string_equal(address_names_find(names, 0xffff2010)->module, "[ext4]");
	assert_null(address_names_find(names, 1));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(reads_libc),
		cmocka_unit_test(a_name_and_an_inode_identify_a_file),
		cmocka_unit_test(saves_the_vdso),
		cmocka_unit_test(refuses_what_it_cannot_trace),
		cmocka_unit_test(finds_files_and_lines),
		cmocka_unit_test(unwind_rules_equal_libdws),
		cmocka_unit_test(an_offset_outlasts_an_expression),
		cmocka_unit_test(unwinds_like_backtrace),
		cmocka_unit_test(parses_maps),
		cmocka_unit_test(parses_perf_maps),
		cmocka_unit_test(parses_kallsyms),
	};
	g_unsetenv("DEBUGINFOD_URLS");
	return cmocka_run_group_tests(tests, NULL, NULL);
}
