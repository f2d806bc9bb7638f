// trace-cmd's files, versions 6 and 7, as trace-cmd.dat.v6(5) and trace-cmd.dat.v7(5) describe
// them. Version 6 has its parts in a fixed order; version 7 finds the same parts through its
// options.
#include "formats/input.h"
#include "sched/byte_order.h"
#include "sched/capture.h"
#include "sched/dat_chunks.h"
#include "sched/dat_salvage.h"

static const char magic[] = "\x17\x08\x44tracing";

enum option_id {
	OPTION_DONE = 0,
	OPTION_BUFFER = 3,
	OPTION_CPU_COUNT = 8,
	OPTION_TICKS = 14,
	OPTION_HEADERS = 16,
	OPTION_OWN_FORMATS = 17,
	OPTION_FORMATS = 18,
	OPTION_TEXT_BUFFER = 22,
};

enum {
	MOST_SECTION_BYTES = 1 << 27,
	MOST_SECTIONS = 256,
	MOST_BUFFERS = 256,
	SECTION_IS_PACKED = 1,
};

// What one tracefs instance recorded.
struct buffer {
	char *name, *clock;
	GArray *extents;
	uint64_t bytes;
	uint32_t page_size;
	bool is_packed;
};

struct dat {
	struct dat_file stored;
	struct cursor file;
	int version;
	uint32_t page_size, cpu_count;
	size_t sections_read;
	bool has_text, is_cut;
	struct capture *capture;
	GPtrArray *buffers;
};

static uint16_t read_u16(const struct dat *dat, struct cursor *c)
{
	return cursor_ordered(c, sizeof(uint16_t), dat->stored.big_endian);
}

static uint32_t read_u32(const struct dat *dat, struct cursor *c)
{
	return cursor_ordered(c, sizeof(uint32_t), dat->stored.big_endian);
}

static uint64_t read_u64(const struct dat *dat, struct cursor *c)
{
	return cursor_ordered(c, sizeof(uint64_t), dat->stored.big_endian);
}

static void buffer_free(void *data)
{
	struct buffer *buffer = data;
	g_free(buffer->name);
	g_free(buffer->clock);
	g_array_unref(buffer->extents);
	g_free(buffer);
}

static struct buffer *add_buffer(struct dat *dat, const char *name, const char *clock)
{
	struct buffer *buffer = g_new(struct buffer, 1);
	*buffer = (struct buffer){ .name = g_strdup(name),
				   .clock = g_strdup(clock),
				   .extents = g_array_new(false, false, sizeof(struct dat_extent)),
				   .page_size = dat->page_size };
	g_ptr_array_add(dat->buffers, buffer);
	return buffer;
}

static void add_extent(const struct dat *dat, struct buffer *buffer, uint32_t cpu, struct cursor *c)
{
	struct dat_extent extent = { .cpu = cpu, .offset = read_u64(dat, c) };
	extent.size = read_u64(dat, c);
	if (extent.size && cpu < MOST_CPUS) {
		g_array_append_val(buffer->extents, extent);
		buffer->bytes += extent.size;
	}
}

static bool read_headers(struct dat *dat, struct cursor *c, GError **error)
{
	cursor_string(c);
	struct cursor page = cursor_slice(c, read_u64(dat, c));
	cursor_string(c);
	cursor_bytes(c, read_u64(dat, c));
	if (!cursor_check(c, error))
		return false;
	if (page_layout_parse(&dat->capture->layout, (const char *)page.data, page.size, error))
		return true;
	g_prefix_error(error, "header_page: ");
	return false;
}

// A file holds all of the kernel's formats. One that is damaged matters only if it is used, and
// its events are then counted as left out.
static void read_formats(struct dat *dat, struct cursor *c)
{
	for (uint32_t count = read_u32(dat, c); count && cursor_left(c); count--) {
		struct cursor text = cursor_slice(c, read_u64(dat, c));
		format_set_add(&dat->capture->formats, (const char *)text.data, text.size, NULL);
	}
}

static void read_systems(struct dat *dat, struct cursor *c)
{
	for (uint32_t count = read_u32(dat, c); count && cursor_left(c); count--) {
		cursor_string(c);
		read_formats(dat, c);
	}
}

static bool take_word(struct cursor *c, const char *word)
{
	struct cursor ahead = *c;
	if (!g_str_equal(cursor_string(&ahead), word))
		return false;
	*c = ahead;
	return true;
}

static void read_buffer_6(struct dat *dat, const char *name, struct cursor c)
{
	dat->has_text |= take_word(&c, "latency  ");
	if (dat->buffers->len == MOST_BUFFERS || !take_word(&c, "flyrecord"))
		return;
	struct buffer *buffer = add_buffer(dat, name, "");
	for (uint32_t cpu = 0; cpu < MIN(dat->cpu_count, MOST_CPUS) && cursor_left(&c); cpu++)
		add_extent(dat, buffer, cpu, &c);
	// The text of trace_clock may follow: "[local] global counter".
	struct cursor clocks = cursor_slice(&c, read_u64(dat, &c));
	g_autofree char *text = g_strndup((const char *)clocks.data, MIN(clocks.size, 256));
	const char *chosen = text ? strchr(text, '[') : NULL;
	if (chosen) {
		g_free(buffer->clock);
		buffer->clock = g_strndup(chosen + 1, strcspn(chosen + 1, "]"));
	}
}

static void read_buffer_7(struct dat *dat, struct cursor *option)
{
	struct cursor section = dat->file;
	cursor_seek(&section, read_u64(dat, option));
	read_u16(dat, &section);
	const char *name = cursor_string(option);
	struct buffer *buffer = add_buffer(dat, name, cursor_string(option));
	buffer->is_packed = read_u16(dat, &section) & SECTION_IS_PACKED;
	buffer->page_size = read_u32(dat, option);
	uint32_t count = read_u32(dat, option);
	for (count = MIN(count, MOST_CPUS); count && cursor_left(option); count--)
		add_extent(dat, buffer, read_u32(dat, option), option);
}

struct section {
	uint16_t id; // That of the option which leads to it.
	bool is_packed;
	uint64_t start, size;
};

// Leaves `c` at its content.
static struct section read_section(const struct dat *dat, struct cursor *c)
{
	struct section section = { .id = read_u16(dat, c) };
	section.is_packed = read_u16(dat, c) & SECTION_IS_PACKED;
	read_u32(dat, c);
	section.size = read_u64(dat, c);
	section.start = c->at;
	return section;
}

// The result points into the file, or into `unpacked`.
static bool open_section(struct dat *dat, uint64_t offset, GByteArray *unpacked,
			 struct cursor *content, GError **error)
{
	if (++dat->sections_read > MOST_SECTIONS)
		return fail_with(error, ERROR_DAMAGED, "its sections form a loop");
	struct cursor c = dat->file;
	cursor_seek(&c, offset);
	struct section section = read_section(dat, &c);
	offset = section.start;
	*content = cursor_slice(&c, section.size);
	dat->is_cut |= c.overrun;
	if (c.overrun)
		return fail_with(error, ERROR_DAMAGED,
				 "it is cut short before its first event; copy it again");
	if (!section.is_packed)
		return true;
	if (!dat_block_read(dat->stored, &offset, MOST_SECTION_BYTES, unpacked, error))
		return false;
	*content = cursor_over(unpacked->data, unpacked->len, "trace-cmd section");
	return true;
}

static bool read_part(struct dat *dat, enum option_id id, uint64_t offset, GError **error)
{
	g_autoptr(GByteArray) unpacked = g_byte_array_new();
	struct cursor c;
	if (!open_section(dat, offset, unpacked, &c, error))
		return false;
	if (id == OPTION_HEADERS)
		return read_headers(dat, &c, error);
	if (id == OPTION_OWN_FORMATS)
		read_formats(dat, &c);
	else
		read_systems(dat, &c);
	return cursor_check(&c, error);
}

// Reads up to the option that ends a list, and leaves `c` after its id.
static bool read_options(struct dat *dat, struct cursor *c, GError **error)
{
	for (uint16_t id; (id = read_u16(dat, c)) != OPTION_DONE;) {
		struct cursor option = cursor_slice(c, read_u32(dat, c));
		if (id == OPTION_TICKS) {
			dat->capture->tick_multiplier = read_u32(dat, &option);
			dat->capture->tick_shift = read_u32(dat, &option) % 64;
		} else if (id == OPTION_CPU_COUNT) {
			dat->cpu_count = read_u32(dat, &option);
		} else if (id == OPTION_TEXT_BUFFER) {
			dat->has_text = true;
		} else if (id == OPTION_BUFFER && dat->version == 6) {
			struct cursor buffer = dat->file;
			cursor_seek(&buffer, read_u64(dat, &option));
			read_buffer_6(dat, cursor_string(&option), buffer);
		} else if (id == OPTION_BUFFER && dat->buffers->len < MOST_BUFFERS) {
			read_buffer_7(dat, &option);
		} else if (id >= OPTION_HEADERS && id <= OPTION_FORMATS && dat->version == 7 &&
			   !read_part(dat, id, read_u64(dat, &option), error)) {
			return false;
		}
	}
	return cursor_check(c, error);
}

static bool read_version_6(struct dat *dat, struct cursor *c, GError **error)
{
	if (!read_headers(dat, c, error))
		return false;
	read_formats(dat, c);
	read_systems(dat, c);
	cursor_bytes(c, read_u32(dat, c)); // Kernel symbols.
	cursor_bytes(c, read_u32(dat, c)); // Formats of trace_printk().
	cursor_bytes(c, read_u64(dat, c)); // Names of threads, which the events have too.
	dat->cpu_count = read_u32(dat, c);
	if (take_word(c, "options  ") && !read_options(dat, c, error))
		return false;
	read_buffer_6(dat, "", *c);
	return cursor_check(c, error);
}

static bool read_table_of_contents(struct dat *dat, uint64_t offset, GError **error)
{
	while (offset) {
		g_autoptr(GByteArray) unpacked = g_byte_array_new();
		struct cursor options;
		if (!open_section(dat, offset, unpacked, &options, error) ||
		    !read_options(dat, &options, error))
			return false;
		read_u32(dat, &options);
		offset = read_u64(dat, &options);
	}
	return true;
}

static bool salvage_buffer(struct dat *dat, struct section section)
{
	struct buffer *buffer = add_buffer(dat, "", "");
	buffer->is_packed = section.is_packed;
	struct dat_pages pages = {
		section.start,		section.start + MIN(section.size, INT64_MAX),
		MAX(dat->page_size, 1), dat->capture->layout.time_offset,
		section.is_packed,	dat->stored.big_endian
	};
	dat_salvage(dat->file, pages, MOST_CPUS, buffer->extents);
	buffer->bytes = MIN(pages.end, dat->file.size) - pages.start;
	// Those whose pages lay beyond the cut have lost all their events.
	for (uint32_t cpu = buffer->extents->len;
	     pages.end > dat->file.size && cpu < MIN(dat->cpu_count, MOST_CPUS); cpu++)
		capture_cpu(dat->capture, cpu)->size = 1;
	return buffer->extents->len;
}

// Sections follow each other, and so can be read without their table. Returns whether there are
// pages, of which only the first instance's are taken.
static bool salvage(struct dat *dat, struct cursor c)
{
	g_ptr_array_set_size(dat->buffers, 0);
	for (uint64_t offset = c.at; cursor_left(&c); offset = c.at) {
		struct section section = read_section(dat, &c);
		if (!c.overrun && section.id == OPTION_BUFFER && salvage_buffer(dat, section))
			return true;
		g_ptr_array_set_size(dat->buffers, 0);
		if (section.id >= OPTION_HEADERS && section.id <= OPTION_FORMATS &&
		    !read_part(dat, section.id, offset, NULL))
			break;
		cursor_bytes(&c, section.size);
	}
	return false;
}

static bool read_version_7(struct dat *dat, struct cursor *c, GError **error)
{
	const char *packing = cursor_string(c);
	cursor_string(c);
	uint64_t offset = read_u64(dat, c);
	if (!cursor_check(c, error))
		return false;
	dat->stored.packing = g_str_equal(packing, "zstd") ? DAT_ZSTD :
			      g_str_equal(packing, "zlib") ? DAT_ZLIB :
							     DAT_PLAIN;
	if (dat->stored.packing == DAT_PLAIN && !g_str_equal(packing, "none"))
		return fail_with(
			error, ERROR_UNSUPPORTED,
			"it is compressed with '%.32s'; use `trace-cmd convert --compression zstd`",
			packing);
	g_autoptr(GError) problem = NULL;
	if (read_table_of_contents(dat, offset, &problem) || (dat->is_cut && salvage(dat, *c)))
		return true;
	g_propagate_error(error, g_steal_pointer(&problem));
	return false;
}

static bool read_contents(struct dat *dat, GError **error)
{
	struct cursor c = dat->file;
	cursor_bytes(&c, strlen(magic));
	const char *version = cursor_string(&c);
	dat->capture->big_endian = dat->stored.big_endian = cursor_u8(&c);
	cursor_u8(&c); // The size of a long in trace-cmd; header_page gives the kernel's.
	dat->page_size = read_u32(dat, &c);
	if (!cursor_check(&c, error))
		return false;
	if (!g_str_equal(version, "6") && !g_str_equal(version, "7"))
		return fail_with(
			error, ERROR_UNSUPPORTED,
			"it is a trace-cmd file of version '%.16s'; use `trace-cmd convert --file-version 7`",
			version);
	dat->version = *version - '0';
	return dat->version == 6 ? read_version_6(dat, &c, error) : read_version_7(dat, &c, error);
}

// Instances may hold the same events on different clocks, so they are not merged.
static const struct buffer *choose_buffer(const struct dat *dat, struct trace *trace)
{
	const struct buffer *chosen = NULL;
	size_t used = 0;
	for (size_t i = 0; i < dat->buffers->len; i++) {
		const struct buffer *buffer = dat->buffers->pdata[i];
		used += buffer->bytes > 0;
		if (!chosen || buffer->bytes > chosen->bytes)
			chosen = buffer;
	}
	if (used > 1)
		trace_warn(trace,
			   "the file has %zu tracing instances; only the largest (%s) is read",
			   used, *chosen->name ? chosen->name : "the top level");
	return chosen;
}

static bool open_pages(struct dat *dat, struct trace *trace, GError **error)
{
	struct capture *capture = dat->capture;
	const struct buffer *buffer = choose_buffer(dat, trace);
	if (!buffer || !capture->layout.size)
		return fail_with(
			error, ERROR_UNSUPPORTED,
			dat->has_text ?
				"it holds a latency tracer's text, not events; record with `trace-cmd record -e sched`" :
				"it has no events; if it was copied, copy it again");
	if (buffer->page_size <= capture->layout.data_offset || buffer->page_size > MOST_PAGE_BYTES)
		return fail_with(error, ERROR_DAMAGED, "its page size of %u bytes is impossible",
				 buffer->page_size);
	capture->layout.size = buffer->page_size;
	if (dat->is_cut)
		trace_warn(
			trace,
			"the cut took the file's list of CPUs, so they are numbered as found; one that recorded nothing shifts those after it");
	static const char *const counting_clocks[] = { "counter", "uptime", "x86-tsc", "ppc-tb",
						       NULL };
	if (g_strv_contains(counting_clocks, buffer->clock) && !capture->tick_multiplier)
		trace_warn(trace,
			   "its clock, %s, does not count nanoseconds; its ticks are shown as such",
			   buffer->clock);
	for (size_t i = 0; i < buffer->extents->len; i++) {
		struct dat_extent extent = g_array_index(buffer->extents, struct dat_extent, i);
		struct byte_stream *pages =
			buffer->is_packed ?
				dat_chunks_open(dat->stored, extent.offset, &extent.size) :
				byte_stream_of_file(dat->stored.fd, extent.offset, extent.size);
		capture_set_pages(capture, extent.cpu, pages, extent.size);
	}
	return true;
}

static bool read_dat(struct input *input, struct emitter *out, GError **error)
{
	size_t size;
	const uint8_t *data = infile_map(input_file(input), &size, error);
	if (!data)
		return false;
	g_autoptr(capture_t) capture = capture_new();
	g_autoptr(GPtrArray) buffers = g_ptr_array_new_with_free_func(buffer_free);
	struct dat dat = { .stored.fd = infile_fd(input_file(input), error),
			   .file = cursor_over(data, size, "trace-cmd header"),
			   .capture = capture,
			   .buffers = buffers };
	return dat.stored.fd >= 0 && read_contents(&dat, error) &&
	       open_pages(&dat, out->trace, error) && capture_decode(capture, out, error);
}

static bool sniff(const uint8_t *head, size_t size)
{
	return size >= strlen(magic) && memcmp(head, magic, strlen(magic)) == 0;
}

const struct reader dat_reader = { .name = "trace-cmd .dat", .sniff = sniff, .read = read_dat };
