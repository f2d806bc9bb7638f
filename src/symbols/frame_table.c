#include "symbols/frame_table.h"

#include <dwarf.h>

#include "symbols/address_table.h"
#include "symbols/compressed.h"
#include "symbols/debug_file.h"

static uint64_t read_number(struct cursor *c, uint8_t encoding)
{
	switch (encoding & 0x0f) {
	case DW_EH_PE_sdata4:
		return (int32_t)cursor_u32(c);
	case DW_EH_PE_udata4:
		return cursor_u32(c);
	case DW_EH_PE_absptr:
	case DW_EH_PE_udata8:
	case DW_EH_PE_sdata8:
		return cursor_u64(c);
	case DW_EH_PE_uleb128:
		return cursor_uleb(c);
	case DW_EH_PE_sleb128:
		return cursor_sleb(c);
	case DW_EH_PE_udata2:
		return cursor_u16(c);
	case DW_EH_PE_sdata2:
		return (int16_t)cursor_u16(c);
	default:
		c->overrun = true;
		return 0;
	}
}

uint64_t frame_table_pointer(const struct frame_table *table, struct cursor *c, uint8_t encoding)
{
	if (encoding == DW_EH_PE_omit || c->overrun)
		return 0;
	uint64_t here = table->address + (c->data - table->section.data) + c->at;
	uint64_t value = read_number(c, encoding);
	return value && (encoding & 0x70) == DW_EH_PE_pcrel ? here + value : value;
}

// What every record starts with.
struct record_head {
	struct cursor body;
	bool is_common;
	uint64_t common_offset, next_offset;
};

static bool read_head(const struct frame_table *table, uint64_t offset, struct record_head *head)
{
	struct cursor c = table->section;
	cursor_seek(&c, offset);
	uint64_t length = cursor_u32(&c);
	bool wide = length == UINT32_MAX;
	if (wide)
		length = cursor_u64(&c);
	uint64_t id_offset = c.at;
	head->body = cursor_slice(&c, length);
	head->next_offset = c.at;
	wide &= !table->is_eh_frame;
	uint64_t id = wide ? cursor_u64(&head->body) : cursor_u32(&head->body);
	head->is_common = id == (table->is_eh_frame ? 0 : wide ? UINT64_MAX : UINT32_MAX);
	head->common_offset = table->is_eh_frame ? id_offset - id : id;
	return !head->body.overrun;
}

static bool read_common(const struct frame_table *table, uint64_t offset,
			struct frame_common *common)
{
	struct record_head head;
	*common = (struct frame_common){ .offset = offset, .lsda_encoding = DW_EH_PE_omit };
	if (!read_head(table, offset, &head) || !head.is_common)
		return false;
	struct cursor *c = &head.body;
	uint8_t version = cursor_u8(c);
	const char *augmentation = cursor_string(c);
	if (version >= 4)
		cursor_u16(c); // The sizes of an address and of a segment selector.
	common->code_factor = cursor_uleb(c);
	common->data_factor = cursor_sleb(c);
	if ((version == 1 ? cursor_u8(c) : cursor_uleb(c)) != 16) // The return address column.
		return false;
	common->augmented = augmentation[0] == 'z';
	struct cursor data = cursor_slice(c, common->augmented ? cursor_uleb(c) : 0);
	for (const char *letter = augmentation + common->augmented; *letter; letter++) {
		if (*letter == 'R')
			common->pointer_encoding = cursor_u8(&data);
		else if (*letter == 'L')
			common->lsda_encoding = cursor_u8(&data);
		else if (*letter == 'P')
			frame_table_pointer(table, &data, cursor_u8(&data));
		else if (*letter == 'S')
			common->signal_frame = true;
		else
			return false;
	}
	if (data.overrun)
		return false;
	common->instructions = *c;
	return true;
}

static bool read_record(const struct frame_table *table, struct record_head *head,
			struct frame_record *record)
{
	struct frame_common *common = &record->common;
	if (head->is_common)
		return false;
	if ((!common->instructions.data || common->offset != head->common_offset) &&
	    !read_common(table, head->common_offset, common))
		return false;
	struct cursor *c = &head->body;
	record->start = frame_table_pointer(table, c, common->pointer_encoding);
	record->size = read_number(c, common->pointer_encoding);
	record->lsda = 0;
	if (common->augmented) {
		struct cursor data = cursor_slice(c, cursor_uleb(c));
		record->lsda = frame_table_pointer(table, &data, common->lsda_encoding);
	}
	record->instructions = *c;
	return !c->overrun && record->size <= UINT32_MAX &&
	       record->start + record->size >= record->start;
}

bool frame_table_record(const struct frame_table *table, uint64_t offset,
			struct frame_record *record)
{
	struct record_head head;
	return read_head(table, offset, &head) && read_record(table, &head, record);
}

static struct frame_table *frame_table_new(struct cursor section, uint64_t address,
					   bool is_eh_frame)
{
	struct frame_table *table = g_new(struct frame_table, 1);
	*table = (struct frame_table){ section, address, is_eh_frame,
				       .entries = g_array_new(false, false,
							      sizeof(struct frame_entry)) };
	struct frame_record record = { 0 };
	struct record_head head;
	for (uint64_t at = 0; at <= UINT32_MAX && read_head(table, at, &head);
	     at = head.next_offset) {
		// The linker leaves the records of discarded functions at address zero.
		if (!read_record(table, &head, &record) || !record.start || !record.size)
			continue;
		struct frame_entry entry = { record.start, record.lsda, record.size, at,
					     record.common.signal_frame };
		g_array_append_val(table->entries, entry);
	}
	address_table_sort(table->entries);
	return table;
}

static void frame_table_free(void *table)
{
	g_array_unref(((struct frame_table *)table)->entries);
	g_free(((struct frame_table *)table)->unpacked);
	g_free(table);
}

static void *eh_frame_load(struct module *module)
{
	const struct elf_section *section = elf_file_section(module->file, ".eh_frame");
	if (section && section->data)
		return frame_table_new(cursor_over(section->data, section->size, ".eh_frame"),
				       section->address, true);
	const Elf64_Phdr *segment = elf_file_segment(module->file, PT_GNU_EH_FRAME);
	if (!segment)
		return frame_table_new(cursor_over(NULL, 0, ".eh_frame"), 0, true);
	struct frame_table header = { .section = elf_file_at(module->file, segment->p_vaddr),
				      .address = segment->p_vaddr };
	struct cursor c = header.section;
	uint8_t encoding = cursor_u32(&c) >> 8;
	uint64_t address = frame_table_pointer(&header, &c, encoding);
	return frame_table_new(elf_file_at(module->file, address), address, true);
}

static void *debug_frame_load(struct module *module)
{
	void *unpacked = NULL;
	struct cursor section = compressed_section(module->file, ".debug_frame", &unpacked);
	if (!section.size && module_debug_file(module))
		section = compressed_section(module_debug_file(module), ".debug_frame", &unpacked);
	struct frame_table *table = frame_table_new(section, 0, false);
	table->unpacked = unpacked;
	return table;
}

const struct frame_table *module_eh_frame(struct module *module)
{
	return module_lazy(module, &module->eh_frame, eh_frame_load, frame_table_free);
}

const struct frame_table *module_debug_frame(struct module *module)
{
	return module_lazy(module, &module->debug_frame, debug_frame_load, frame_table_free);
}

const struct frame_entry *frame_table_find(const struct frame_table *table, uint64_t address)
{
	size_t rank = address_table_rank(table->entries, address);
	if (!rank)
		return NULL;
	const struct frame_entry *entry =
		&g_array_index(table->entries, struct frame_entry, rank - 1);
	return address - entry->start < entry->size ? entry : NULL;
}
