// Plans any bytes as code, and checks what must hold of every image.
//
// An input is an ELF file, or else: a byte that says how long each function is, a byte of options,
// and the text, which is made into a library whose data is the same bytes.
#include <elf.h>
#include <string.h>

#include "calls/image.h"
#include "fuzz.h"
#include "symbols/module.h"

enum {
	PAGE_BYTES = 4096,
	TEXT_AT = 2 * PAGE_BYTES - 96, // So that even a short text crosses a page.
	MAX_TEXT_BYTES = 8192,
	BIAS = 1 << 30,
	AREA = 1 << 29,
};

static Elf64_Shdr append_section(GByteArray *file, uint32_t type, const void *data, size_t size)
{
	g_byte_array_set_size(file, (file->len + 7) & ~7U);
	Elf64_Shdr header = { .sh_type = type, .sh_offset = file->len, .sh_size = size };
	g_byte_array_append(file, data, size);
	return header;
}

static GByteArray *make_library(const uint8_t *text, size_t size, size_t stride, bool fixed)
{
	GByteArray *file = g_byte_array_new_take(g_malloc0(TEXT_AT), TEXT_AT);
	Elf64_Shdr sections[5] = { 0 };
	sections[1] = append_section(file, SHT_PROGBITS, text, size);
	sections[1].sh_addr = TEXT_AT;
	sections[1].sh_flags = SHF_ALLOC | SHF_EXECINSTR;
	sections[2] = append_section(file, SHT_PROGBITS, text, size);
	Elf64_Phdr segment = { PT_LOAD, PF_R | PF_X, .p_filesz = file->len, .p_memsz = file->len };

	g_autoptr(GArray) symbols = g_array_new(false, true, sizeof(Elf64_Sym));
	g_array_set_size(symbols, 1);
	for (size_t at = 0, length; at < size; at += length) {
		length = MIN(1 + (stride + text[at] % 4 * at) % 64, size - at);
		Elf64_Sym symbol = { .st_name = text[at] % 7 == 3 ? 3 : 1,
				     .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_FUNC),
				     .st_shndx = 1,
				     .st_value = TEXT_AT + at,
				     .st_size = stride & 64 ? length - length / 4 : length };
		g_array_append_val(symbols, symbol);
	}
	sections[3] =
		append_section(file, SHT_SYMTAB, symbols->data, symbols->len * sizeof(Elf64_Sym));
	sections[3].sh_link = 4;
	sections[3].sh_entsize = sizeof(Elf64_Sym);
	sections[4] = append_section(file, SHT_STRTAB, "\0f\0f.cold", 10);
	Elf64_Ehdr header = {
		.e_ident = { 0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT },
		.e_type = fixed ? ET_EXEC : ET_DYN,
		.e_machine = EM_X86_64,
		.e_version = EV_CURRENT,
		.e_phoff = sizeof(header),
		.e_shoff = append_section(file, SHT_NULL, sections, sizeof(sections)).sh_offset,
		.e_ehsize = sizeof(header),
		.e_phentsize = sizeof(segment),
		.e_phnum = 1,
		.e_shentsize = sizeof(*sections),
		.e_shnum = G_N_ELEMENTS(sections),
		.e_shstrndx = 4,
	};
	memcpy(file->data, &header, sizeof(header));
	memcpy(file->data + sizeof(header), &segment, sizeof(segment));
	return file;
}

static void check_edits(GArray *edits, const struct image *image, struct module *module)
{
	uint64_t end = 0;
	for (size_t i = 0; i < edits->len; i++) {
		const struct image_edit *edit = &g_array_index(edits, struct image_edit, i);
		g_assert(edit->length && edit->address >= end);
		end = edit->address + edit->length;
		g_assert(edit->address / PAGE_BYTES == (end - 1) / PAGE_BYTES);
		size_t available = 0;
		struct image_place place;
		g_assert(image_locate(image, edit->address, &place) ||
			 (module_bytes(module, edit->address - BIAS, &available) &&
			  available >= edit->length));
		image_enter(image, edit->address + 1);
	}
	g_array_unref(edits);
}

static bool read_zeroes(void *context, uint64_t address, void *data, size_t size)
{
	memset(data, 0, size);
	return true;
}

static bool ignore_write(void *context, uint64_t address, const void *data, size_t size)
{
	return true;
}

static bool ignore_registers(void *context, const struct user_regs_struct *regs)
{
	return true;
}

// From places where a thread could be stuck, it gets out or sticks at another.
static void check_leaving(const struct image *image)
{
	for (uint64_t pc = AREA; pc < AREA + MIN(image_size(image), 1024); pc += 8) {
		struct image_place place;
		g_assert(image_locate(image, pc, &place));
		struct image_thread thread = { .regs = { .rip = pc, .rsp = 1 << 20 },
					       .read = read_zeroes,
					       .write = ignore_write,
					       .set_registers = ignore_registers };
		if (place.exact && image_leave(image, &thread) == IMAGE_STUCK)
			g_assert(image_locate(image, thread.regs.rip, &place) && place.exact);
	}
}

static bool check_write(void *bound, uint64_t address, const void *bytes, size_t size,
			GError **error)
{
	g_assert(address >= AREA && address + size <= AREA + *(size_t *)bound);
	return true;
}

static void check_module(struct module *module, uint8_t choices)
{
	size_t count;
	const struct module_function *functions = module_functions(module, &count);
	struct image_point point = { count ? functions[count / 2].address + choices / 32 : 0, 2 };
	struct plan_options wishes = { &point.address, 1, .no_cache = true };
	g_autoptr(plan_t) plan = plan_load(module, &wishes);
	g_autofree uint8_t *selection = g_malloc(count + 1);
	g_autofree bool *dropped = g_new(bool, count + 1);
	for (size_t i = 0; i < count; i++) {
		struct plan_function function = plan_function(plan, i);
		g_assert(function.owner < count &&
			 !function.reason == (function.state == PLAN_TRACED));
		selection[i] = choices & 2 ? (i + choices) % 4 : IMAGE_TRACE;
		dropped[i] = i % 2;
	}
	struct image_options options = { .bias = BIAS,
					 .selection = selection,
					 .points = &point,
					 .point_count = 1,
					 .lossless = choices & 4,
					 .loader_probe = true };
	size_t bound = image_size_bound(plan, &options);
	struct image_writer writer = { check_write, .context = &bound };
	g_autoptr(image_t) image = image_new(plan, &options, AREA, &writer, NULL);
	if (!image)
		return;
	check_edits(image_edits(image), image, module);
	check_edits(image_drop_edits(image, dropped), image, module);
	check_leaving(image);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (size < SELFMAG)
		return 0;
	g_autoptr(GByteArray) file = NULL;
	uint8_t choices = data[1];
	if (memcmp(data, ELFMAG, SELFMAG) != 0) {
		file = make_library(data + 2, MIN(size - 2, MAX_TEXT_BYTES), data[0], choices & 1);
		data = file->data;
		size = file->len;
	}
	g_autoptr(module_t) module = module_open(fuzz_file(data, size), NULL, NULL);
	if (module)
		check_module(module, choices);
	return 0;
}
