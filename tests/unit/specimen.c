#include "support.h"

#include <asm/prctl.h>
#include <dlfcn.h>
#include <link.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "specimen.h"

enum {
	PAGE_BYTES = 4096,
	TRAP_FLAG = 0x100,
	RING_TOTAL_BYTES = RING_HEADER_BYTES + 2 * SPECIMEN_RING_BYTES,
};

static char *assemble(const char *assembly)
{
	g_autofree char *compiler = g_find_program_in_path("cc");
	if (!compiler)
		skip();
	char *path;
	close(g_file_open_tmp("specimen-XXXXXX.so", &path, NULL));
	g_autofree char *source = g_strconcat(path, ".s", NULL);
	g_autofree char *text = g_strconcat(".intel_syntax noprefix\n", assembly, "\n", NULL);
	assert_true(g_file_set_contents_full(source, text, -1, 0, 0600, NULL));
	const char *words[] = { compiler, "-shared", "-nostdlib", "-Wl,-z,noexecstack,-z,notext",
				"-o",	  path,	     source,	  NULL };
	int status = -1;
	g_spawn_sync(NULL, (char **)words, NULL, 0, NULL, NULL, NULL, NULL, &status, NULL);
	unlink(source);
	assert_int_equal(status, 0);
	return path;
}

static void *page_of(uint64_t address)
{
	return (void *)(address - address % PAGE_BYTES);
}

struct specimen *specimen_new(const char *assembly)
{
	struct specimen *specimen = g_new0(struct specimen, 1);
	specimen->path = assemble(assembly);
	specimen->handle = dlopen(specimen->path, RTLD_NOW);
	assert_non_null(specimen->handle);
	struct link_map *map;
	dlinfo(specimen->handle, RTLD_DI_LINKMAP, &map);
	specimen->bias = map->l_addr;
	g_autoptr(GError) error = NULL;
	specimen->module = module_open(specimen->path, NULL, &error);
	assert_no_error(error);
	specimen->functions = module_functions(specimen->module, &specimen->count);
	specimen->plan = plan_load(specimen->module, &(struct plan_options){ .no_cache = true });

	struct ring_header *ring = mmap(NULL, RING_TOTAL_BYTES, PROT_READ | PROT_WRITE,
					MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	*ring = (struct ring_header){ .mask = SPECIMEN_RING_BYTES - 1,
				      .watch_mask = SPECIMEN_RING_BYTES - 1,
				      .watch_offset = RING_HEADER_BYTES + SPECIMEN_RING_BYTES,
				      .address = (uintptr_t)ring };
	specimen->ring = ring;
	assert_int_equal(syscall(SYS_arch_prctl, ARCH_SET_GS, ring), 0);
	return specimen;
}

static void drop_image(struct specimen *specimen)
{
	g_clear_pointer(&specimen->image, image_free);
	if (specimen->area)
		munmap(specimen->area, specimen->area_size);
	specimen->area = NULL;
}

void specimen_free(struct specimen *specimen)
{
	drop_image(specimen);
	munmap(specimen->ring, RING_TOTAL_BYTES);
	plan_free(specimen->plan);
	module_unref(specimen->module);
	dlclose(specimen->handle);
	unlink(specimen->path);
	g_free(specimen->path);
	g_free(specimen);
}

size_t specimen_index(const struct specimen *specimen, const char *name)
{
	const struct module_function *function = module_function_named(specimen->module, name);
	assert_non_null(function);
	return function - specimen->functions;
}

void *specimen_function(const struct specimen *specimen, size_t index)
{
	return (void *)(specimen->bias + specimen->functions[index].address);
}

void specimen_restore(struct specimen *specimen)
{
	const struct module_info *info = module_info(specimen->module);
	for (size_t i = 0; i < info->segment_count; i++) {
		const struct module_segment *segment = &info->segments[i];
		uint64_t address = specimen->bias + segment->address;
		if (!(segment->flags & PF_X))
			continue;
		assert_int_equal(mprotect(page_of(address),
					  address % PAGE_BYTES + segment->file_size,
					  PROT_READ | PROT_WRITE | PROT_EXEC),
				 0);
		memcpy((void *)address, info->image + segment->offset, segment->file_size);
	}
}

static bool write_in_place(void *context, uint64_t address, const void *bytes, size_t size,
			   GError **error)
{
	return memcpy((void *)address, bytes, size);
}

void specimen_prepare(struct specimen *specimen, struct image_options options)
{
	specimen_restore(specimen);
	drop_image(specimen);
	options.bias = specimen->bias;
	options.first_id = SPECIMEN_FIRST_ID;
	specimen->area_size = image_size_bound(specimen->plan, &options);
	specimen->area =
		mmap(page_of(specimen->bias - (256 << 20)), specimen->area_size,
		     PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	g_autoptr(GError) error = NULL;
	specimen->image = image_new(specimen->plan, &options, (uintptr_t)specimen->area,
				    &(struct image_writer){ .write = write_in_place }, &error);
	assert_no_error(error);
}

void specimen_edit(struct specimen *specimen, GArray *edits, uint32_t seed)
{
	uint64_t end = 0;
	for (size_t i = 0; i < edits->len; i++) {
		const struct image_edit *edit = &g_array_index(edits, struct image_edit, i);
		assert_true(edit->address >= end);
		end = edit->address + edit->length;
		assert_ptr_equal(page_of(edit->address), page_of(end - 1));
		uint64_t page = (edit->address - specimen->bias) / PAGE_BYTES;
		if (!seed || seed >> page % 32 & 1)
			memcpy((void *)edit->address, edit->bytes, edit->length);
	}
	g_array_unref(edits);
}

void specimen_patch(struct specimen *specimen, struct image_options options)
{
	specimen_prepare(specimen, options);
	specimen_edit(specimen, image_edits(specimen->image), 0);
}

const struct ring_slot *specimen_slots(const struct specimen *specimen, size_t *count)
{
	*count = specimen->ring->position / sizeof(struct ring_slot);
	return (const struct ring_slot *)((uint8_t *)specimen->ring + RING_HEADER_BYTES);
}

const struct watch_slot *specimen_watch_slots(const struct specimen *specimen, size_t *count)
{
	*count = specimen->ring->watch_position / sizeof(struct watch_slot);
	return (const struct watch_slot *)((uint8_t *)specimen->ring +
					   specimen->ring->watch_offset);
}

// Runs on a stack of its own, so that two calls see the same addresses.
void call_on_stack(const void *function, uint64_t *registers, uint64_t flags, void *stack);
extern const char call_returned[];
__asm__(".pushsection .text; .intel_syntax noprefix; call_on_stack:;"
	"push rbx; push rbp; push r12; push r13; push r14; push r15;"
	"xchg rsp, rcx; push rcx; push rsi; push rdi; push rdx; mov r15, rsi;"
	".set n, 0; .irp r, rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15\n"
	".if n != 32; mov \\r, [r15 + n]; .endif; .set n, n + 8\n.endr;"
	"popfq; call [rsp]; call_returned: mov [rsp], r15; mov r15, [rsp + 8];"
	".set n, 0; .irp r, rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14\n"
	"mov [r15 + n], \\r; .set n, n + 8\n.endr;"
	"pop qword ptr [r15 + n]; mov rsp, [rsp + 8];"
	"pop r15; pop r14; pop r13; pop r12; pop rbp; pop rbx; ret;"
	".att_syntax; .popsection");

static stepper *current_step;
static void *current_data;

static void on_trap(int signal, siginfo_t *info, void *data)
{
	ucontext_t *context = data;
	greg_t *registers = context->uc_mcontext.gregs;
	current_step(context, current_data);
	if (registers[REG_RIP] == (greg_t)call_returned)
		registers[REG_EFL] &= ~TRAP_FLAG;
}

void specimen_call(const void *function, uint64_t registers[static 16], stepper *step, void *data)
{
	static uint64_t stack[1 << 13], signal_stack[1 << 15];
	static bool ready;
	if (step && !ready) {
		sigaltstack(&(stack_t){ .ss_sp = signal_stack, .ss_size = sizeof(signal_stack) },
			    NULL);
		struct sigaction action = { .sa_sigaction = on_trap,
					    .sa_flags = SA_SIGINFO | SA_ONSTACK };
		ready = sigaction(SIGTRAP, &action, NULL) == 0;
	}
	current_step = step;
	current_data = data;
	call_on_stack(function, registers, step ? TRAP_FLAG : 0, stack + G_N_ELEMENTS(stack));
}

static bool read_here(void *context, uint64_t address, void *data, size_t size)
{
	if (address < PAGE_BYTES)
		return false;
	memcpy(data, (void *)address, size);
	return true;
}

static bool write_here(void *context, uint64_t address, const void *data, size_t size)
{
	memcpy((void *)address, data, size);
	return true;
}

// clang-format off
#define EACH_REGISTER(X) \
	X(rax, RAX) X(rcx, RCX) X(rdx, RDX) X(rbx, RBX) X(rsp, RSP) X(rbp, RBP) \
	X(rsi, RSI) X(rdi, RDI) X(r8, R8) X(r9, R9) X(r10, R10) X(r11, R11) \
	X(r12, R12) X(r13, R13) X(r14, R14) X(r15, R15) X(rip, RIP) X(eflags, EFL)
// clang-format on

static bool set_here(void *data, const struct user_regs_struct *regs)
{
	ucontext_t *context = data;
#define PUT(field, index) context->uc_mcontext.gregs[REG_##index] = regs->field;
	EACH_REGISTER(PUT)
	return true;
}

enum image_outcome specimen_leave(const struct specimen *specimen, ucontext_t *context,
				  const bool *dropped)
{
	struct image_thread thread = { .regs.gs_base = (uintptr_t)specimen->ring,
				       .context = context,
				       .read = read_here,
				       .write = write_here,
				       .set_registers = set_here,
				       .ticks = clock_ticks(),
				       .dropped = dropped };
#define GET(field, index) thread.regs.field = context->uc_mcontext.gregs[REG_##index];
	EACH_REGISTER(GET)
	return image_leave(specimen->image, &thread);
}
