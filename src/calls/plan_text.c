#include "calls/plan_text.h"

#include <elf.h>
#include <string.h>

struct text_span {
	uint64_t address, size;
};

static bool is_mapped_code(const struct module_info *info, struct text_span span)
{
	for (size_t i = 0; i < info->segment_count; i++) {
		const struct module_segment *segment = &info->segments[i];
		uint64_t skipped = span.address - segment->address;
		if (span.size && skipped <= segment->file_size &&
		    span.size <= segment->file_size - skipped)
			return (segment->flags & (PF_X | PF_W)) == PF_X;
	}
	return false;
}

static void add_span(const struct module_info *info, GArray *spans, uint64_t address, uint64_t size)
{
	struct text_span span = { address, size };
	if (address <= INT64_MAX && is_mapped_code(info, span))
		g_array_append_val(spans, span);
}

// Read from the image, since the libelf handle is not for several threads.
static void add_sections(const struct module_info *info, GArray *spans)
{
	Elf64_Ehdr header;
	memcpy(&header, info->image, sizeof(header));
	if (header.e_shoff > info->image_size ||
	    header.e_shnum > (info->image_size - header.e_shoff) / sizeof(Elf64_Shdr))
		return;
	for (size_t i = 0; i < header.e_shnum; i++) {
		Elf64_Shdr section;
		memcpy(&section, info->image + header.e_shoff + i * sizeof(section),
		       sizeof(section));
		if (section.sh_type == SHT_PROGBITS && section.sh_flags & SHF_EXECINSTR)
			add_span(info, spans, section.sh_addr, section.sh_size);
	}
}

static int compare_spans(const void *a, const void *b)
{
	const struct text_span *left = a, *right = b;
	return (left->address > right->address) - (left->address < right->address);
}

static bool set_ranges(struct text *text, const GArray *spans)
{
	text->base = g_array_index(spans, struct text_span, 0).address;
	for (size_t i = 0; i < spans->len; i++) {
		const struct text_span *span = &g_array_index(spans, struct text_span, i);
		uint64_t start = span->address - text->base;
		if (start < text->size || start + span->size > TEXT_MAX_BYTES)
			return false;
		struct text_range range = { start, start + span->size };
		g_array_append_val(text->ranges, range);
		text->size = range.end;
	}
	return true;
}

static const uint8_t *range_bytes(const struct text *text, struct module *module,
				  struct text_range range)
{
	size_t available = 0;
	const uint8_t *bytes = module_bytes(module, text->base + range.start, &available);
	return available >= range.end - range.start ? bytes : NULL;
}

static bool set_bytes(struct text *text, struct module *module)
{
	const struct text_range *ranges = (const struct text_range *)text->ranges->data;
	text->bytes = range_bytes(text, module, ranges[0]);
	bool in_place = true;
	for (size_t i = 0; i < text->ranges->len; i++) {
		const uint8_t *bytes = range_bytes(text, module, ranges[i]);
		if (!bytes)
			return false;
		in_place &= bytes - text->bytes == ranges[i].start;
	}
	if (in_place)
		return true;
	text->bytes = text->copy = g_malloc0(text->size);
	for (size_t i = 0; i < text->ranges->len; i++)
		memcpy(text->copy + ranges[i].start, range_bytes(text, module, ranges[i]),
		       ranges[i].end - ranges[i].start);
	return true;
}

bool text_init(struct text *text, struct module *module)
{
	const struct module_info *info = module_info(module);
	*text = (struct text){ .ranges = g_array_new(false, false, sizeof(struct text_range)) };
	g_autoptr(GArray) spans = g_array_new(false, false, sizeof(struct text_span));
	add_sections(info, spans);
	if (!spans->len) {
		for (size_t i = 0; i < info->segment_count; i++)
			add_span(info, spans, info->segments[i].address,
				 info->segments[i].file_size);
	}
	g_array_sort(spans, compare_spans);
	return spans->len && set_ranges(text, spans) && set_bytes(text, module);
}

void text_clear(struct text *text)
{
	g_array_unref(text->ranges);
	g_free(text->copy);
}
