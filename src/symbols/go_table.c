#include "symbols/go_table.h"

#define MAGIC_1_18 UINT32_C(0xfffffff0)
#define MAGIC_1_20 UINT32_C(0xfffffff1)

enum {
	INDEX_ENTRY_BYTES = 2 * sizeof(uint32_t),
	// Places in a function's record.
	FRAME_SIZES_AT = 16,
	FLAGS_AT_1_18 = 37,
	FLAGS_AT_1_20 = 41,
	FLAG_WRITES_SP = 2,
};

struct go_table {
	uint32_t magic;
	uint64_t count, text;
	struct cursor names, runs;
	// These begin with an index: a start and a record's offset for each function, and then the
	// end of the last.
	struct cursor records;
};

struct go_function {
	uint32_t start, end; // From the start of the text.
	const char *name;
	struct cursor record;
};

static struct cursor rest_from(struct cursor whole, uint64_t offset)
{
	cursor_seek(&whole, offset);
	return cursor_slice(&whole, cursor_left(&whole));
}

static uint32_t start_of(const struct go_table *table, uint64_t number)
{
	struct cursor entry = rest_from(table->records, number * INDEX_ENTRY_BYTES);
	return cursor_u32(&entry);
}

static bool read_header(const struct elf_file *file, struct go_table *table)
{
	const struct elf_section *section = elf_file_section(file, ".gopclntab");
	if (!section)
		section = elf_file_section(file, ".data.rel.ro.gopclntab");
	if (!section || !section->data)
		return false;
	struct cursor whole = cursor_over(section->data, section->size, section->name);
	struct cursor header = whole;
	table->magic = (uint32_t)cursor_u64(&header);
	table->count = cursor_u64(&header);
	cursor_u64(&header); // The number of source files.
	table->text = cursor_u64(&header);
	table->names = rest_from(whole, cursor_u64(&header));
	cursor_bytes(&header, 2 * sizeof(uint64_t)); // Where the units and files are.
	table->runs = rest_from(whole, cursor_u64(&header));
	table->records = rest_from(whole, cursor_u64(&header));
	if (header.overrun || (table->magic != MAGIC_1_18 && table->magic != MAGIC_1_20) ||
	    table->count > table->records.size)
		return false;

	// Where the text's address is left out, it is known only if there is no C code before it.
	const struct elf_section *code = elf_file_section(file, ".text");
	if (!table->text && code && code->size - start_of(table, table->count) < 64)
		table->text = code->address;
	return table->text;
}

static bool read_function(const struct go_table *table, uint64_t number,
			  struct go_function *function)
{
	struct cursor entry = rest_from(table->records, number * INDEX_ENTRY_BYTES);
	function->start = cursor_u32(&entry);
	function->record = rest_from(table->records, cursor_u32(&entry));
	function->end = cursor_u32(&entry);
	uint32_t start = cursor_u32(&function->record);
	function->name = elf_string(table->names, cursor_u32(&function->record));
	return !entry.overrun && !function->record.overrun && start == function->start &&
	       function->end >= start;
}

void go_table_each(const struct elf_file *file, go_function_visitor *visit, void *context)
{
	struct go_table table;
	struct go_function function;
	if (!read_header(file, &table))
		return;
	for (uint64_t i = 0; i < table.count && read_function(&table, i, &function); i++)
		visit(table.text + function.start, function.end - function.start, function.name,
		      context);
}

static bool find_function(const struct go_table *table, uint64_t offset,
			  struct go_function *function)
{
	uint64_t low = 0;
	for (uint64_t high = table->count; high - low > 1;) {
		uint64_t middle = low + (high - low) / 2;
		if (start_of(table, middle) <= offset)
			low = middle;
		else
			high = middle;
	}
	return read_function(table, low, function) && offset >= function->start &&
	       offset < function->end;
}

// A run is a change of the value, with its sign in the lowest bit, and the bytes of code for which
// the result holds. The value starts at -1, and a change of 0 ends the list.
static bool value_at(struct cursor runs, uint64_t offset, uint32_t *value)
{
	*value = UINT32_MAX;
	for (uint32_t change; (change = (uint32_t)cursor_uleb(&runs));) {
		*value += change & 1 ? ~(change >> 1) : change >> 1;
		uint64_t length = cursor_uleb(&runs);
		if (offset < length)
			return !runs.overrun;
		offset -= length;
	}
	return false;
}

bool go_table_frame(const struct elf_file *file, uint64_t address, struct go_frame *frame)
{
	static const char *const injected[] = { "runtime.asyncPreempt", "runtime.sigpanic", NULL };
	struct go_table table;
	struct go_function function;
	if (!read_header(file, &table) || !find_function(&table, address - table.text, &function))
		return false;
	cursor_seek(&function.record, FRAME_SIZES_AT);
	uint32_t sizes = cursor_u32(&function.record);
	cursor_seek(&function.record, table.magic == MAGIC_1_18 ? FLAGS_AT_1_18 : FLAGS_AT_1_20);
	frame->switches_stack = cursor_u8(&function.record) & FLAG_WRITES_SP;
	frame->grows_stack = g_strcmp0(function.name, "runtime.morestack") == 0;
	frame->injected = function.name && g_strv_contains(injected, function.name);
	return sizes && !function.record.overrun &&
	       value_at(rest_from(table.runs, sizes), address - table.text - function.start,
			&frame->size) &&
	       frame->size < INT32_MAX - 8;
}
