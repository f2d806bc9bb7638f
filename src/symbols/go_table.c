#include "symbols/go_table.h"

#define MAGIC_1_18 UINT32_C(0xfffffff0)
#define MAGIC_1_20 UINT32_C(0xfffffff1)

static struct cursor rest_from(struct cursor whole, uint64_t offset)
{
	cursor_seek(&whole, offset);
	return cursor_slice(&whole, cursor_left(&whole));
}

void go_table_each(const struct elf_file *file, go_function_visitor *visit, void *context)
{
	const struct elf_section *section = elf_file_section(file, ".gopclntab");
	if (!section)
		section = elf_file_section(file, ".data.rel.ro.gopclntab");
	if (!section || !section->data)
		return;
	struct cursor whole = cursor_over(section->data, section->size, section->name);
	struct cursor header = whole;
	uint32_t magic = (uint32_t)cursor_u64(&header);
	uint64_t count = cursor_u64(&header);
	cursor_u64(&header); // The number of source files.
	uint64_t text = cursor_u64(&header);
	struct cursor names = rest_from(whole, cursor_u64(&header));
	cursor_bytes(&header, 3 * sizeof(uint64_t)); // Where the units, files and line tables are.
	struct cursor records = rest_from(whole, cursor_u64(&header));
	if (header.overrun || (magic != MAGIC_1_18 && magic != MAGIC_1_20) || count > records.size)
		return;

	// The index has a start and a record's offset for each function, and then the end of the
	// last. Where the text's address is left out, it is known only if there is no C code before
	// it.
	struct cursor index = records, last = rest_from(records, count * 2 * sizeof(uint32_t));
	const struct elf_section *code = elf_file_section(file, ".text");
	if (!text && code && code->size - cursor_u32(&last) < 64)
		text = code->address;
	for (uint32_t start = cursor_u32(&index); text && count--;) {
		struct cursor record = rest_from(records, cursor_u32(&index));
		uint32_t end = cursor_u32(&index), entry = cursor_u32(&record);
		const char *name = elf_string(names, cursor_u32(&record));
		if (index.overrun || record.overrun || entry != start || end < start)
			return;
		visit(text + start, end - start, name, context);
		start = end;
	}
}
