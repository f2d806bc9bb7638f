#include "perf/perf_file.h"

#include <zstd.h>

#define MAGIC "PERFILE2"
#define SWAPPED_MAGIC "2ELIFREP"
#define OLD_MAGIC "PERFFILE"

enum {
	MAGIC_SIZE = 8,
	PIPE_HEADER_SIZE = 16,
	RECORD_HEADER_SIZE = 8,
	MAX_EVENTS = 1 << 16,
	BUILD_ID_SIZE = 20,
	BUILD_ID_HAS_SIZE = 1 << 15,
	UPDATE_NAME = 2,
	UNPACKED_SIZE = 1 << 18,
};

enum feature {
	FEATURE_BUILD_ID = 2,
	FEATURE_OS_RELEASE = 4,
	FEATURE_ARCH = 6,
	FEATURE_EVENT_DESC = 12,
	FEATURE_STAT = 19,
};

// What opening a file finds out.
struct opening {
	struct perf_file *file;
	char *arch;
	bool is_stat;
};

bool perf_file_sniff(const uint8_t *head, size_t size)
{
	return size >= MAGIC_SIZE &&
	       (!memcmp(head, MAGIC, MAGIC_SIZE) || !memcmp(head, SWAPPED_MAGIC, MAGIC_SIZE) ||
		!memcmp(head, OLD_MAGIC, MAGIC_SIZE));
}

char *build_id_text(const uint8_t *bytes, size_t size)
{
	GString *text = g_string_new("");
	for (size_t i = 0; i < size; i++)
		g_string_append_printf(text, "%02x", bytes[i]);
	return g_string_free(text, false);
}

static struct perf_file_event *event_at(const struct perf_file *file, size_t index)
{
	return &g_array_index(file->events, struct perf_file_event, index);
}

const struct perf_file_event *perf_file_event(const struct perf_file *file, uint64_t id)
{
	return event_at(
		file, GPOINTER_TO_SIZE(g_hash_table_lookup(file->event_ids, GSIZE_TO_POINTER(id))));
}

// For a file that lacks the names, as it does until perf ends.
static char *usual_name(const struct perf_event_attr *attr)
{
	if (attr->type == PERF_TYPE_HARDWARE && (uint32_t)attr->config == PERF_COUNT_HW_CPU_CYCLES)
		return g_strdup("cycles");
	if (attr->type == PERF_TYPE_HARDWARE &&
	    (uint32_t)attr->config == PERF_COUNT_HW_BRANCH_MISSES)
		return g_strdup("branch-misses");
	if (attr->type == PERF_TYPE_HARDWARE &&
	    (uint32_t)attr->config == PERF_COUNT_HW_CACHE_MISSES)
		return g_strdup("cache-misses");
	if (attr->type == PERF_TYPE_SOFTWARE && attr->config <= PERF_COUNT_SW_TASK_CLOCK)
		return g_strdup(attr->config ? "task-clock" : "cpu-clock");
	return g_strdup_printf("event %u.%llu", attr->type, attr->config);
}

static void add_event(struct perf_file *file, struct cursor attr, struct cursor ids)
{
	if (attr.size < PERF_ATTR_SIZE_VER0 || attr.overrun || file->events->len == MAX_EVENTS)
		return;
	struct perf_file_event event = { 0 };
	cursor_copy(&attr, &event.attr, MIN(attr.size, sizeof(event.attr)));
	event.name = usual_name(&event.attr);
	while (cursor_left(&ids) >= sizeof(uint64_t))
		g_hash_table_insert(file->event_ids, GSIZE_TO_POINTER(cursor_u64(&ids)),
				    GSIZE_TO_POINTER(file->events->len));
	g_array_append_val(file->events, event);
}

static void rename_event(struct perf_file_event *event, const char *name)
{
	if (!*name)
		return;
	g_free(event->name);
	event->name = g_strdup(name);
}

static const char *counted_string(struct cursor *c)
{
	struct cursor text = cursor_slice(c, cursor_u32(c));
	return cursor_string(&text);
}

static bool next_record(struct cursor *c, struct perf_file_record *record)
{
	struct cursor ahead = *c;
	*record = (struct perf_file_record){ .type = cursor_u32(&ahead) };
	record->misc = cursor_u16(&ahead);
	size_t size = cursor_u16(&ahead);
	if (size < RECORD_HEADER_SIZE || size - RECORD_HEADER_SIZE > cursor_left(&ahead))
		return false;
	record->body = cursor_slice(&ahead, size - RECORD_HEADER_SIZE);
	*c = ahead;
	return true;
}

static void add_build_id(struct perf_file *file, struct perf_file_record *record)
{
	cursor_u32(&record->body); // The pid of a guest machine.
	const uint8_t *id = cursor_bytes(&record->body, BUILD_ID_SIZE + 4);
	const char *path = cursor_string(&record->body);
	if (!id || !*path)
		return;
	size_t size = record->misc & BUILD_ID_HAS_SIZE ? id[BUILD_ID_SIZE] : BUILD_ID_SIZE;
	g_hash_table_insert(file->build_ids, g_strdup(path),
			    build_id_text(id, MIN(size, BUILD_ID_SIZE)));
}

static void read_event_names(struct perf_file *file, struct cursor *c)
{
	uint32_t count = cursor_u32(c), attr_size = cursor_u32(c);
	for (size_t i = 0; i < MIN(count, file->events->len); i++) {
		cursor_bytes(c, attr_size);
		size_t id_count = cursor_u32(c);
		rename_event(event_at(file, i), counted_string(c));
		cursor_bytes(c, id_count * sizeof(uint64_t));
	}
}

static void read_feature(struct opening *opening, uint64_t feature, struct cursor *c)
{
	struct perf_file *file = opening->file;
	if (feature == FEATURE_BUILD_ID) {
		for (struct perf_file_record record; next_record(c, &record);)
			add_build_id(file, &record);
	} else if (feature == FEATURE_OS_RELEASE && !file->os_release) {
		file->os_release = g_strdup(counted_string(c));
	} else if (feature == FEATURE_ARCH && !opening->arch) {
		opening->arch = g_strdup(counted_string(c));
	} else if (feature == FEATURE_EVENT_DESC) {
		read_event_names(file, c);
	} else if (feature == FEATURE_STAT) {
		opening->is_stat = true;
	}
}

// A pipe has as records what a file has in its header.
static void read_pipe_record(struct perf_file *file, struct perf_file_record *record, void *context)
{
	struct opening *opening = context;
	struct cursor *c = &record->body;
	if (record->type == RECORD_ATTR) {
		struct cursor peek = *c;
		struct cursor attr = cursor_slice(c, cursor_u64(&peek) >> 32);
		add_event(file, attr, *c);
	} else if (record->type == RECORD_FEATURE) {
		read_feature(opening, cursor_u64(c), c);
	} else if (record->type == RECORD_BUILD_ID) {
		add_build_id(file, record);
	} else if (record->type == RECORD_STAT_CONFIG) {
		opening->is_stat = true;
	} else if (record->type == RECORD_EVENT_UPDATE && cursor_u64(c) == UPDATE_NAME) {
		void *index;
		if (g_hash_table_lookup_extended(file->event_ids, GSIZE_TO_POINTER(cursor_u64(c)),
						 NULL, &index))
			rename_event(event_at(file, GPOINTER_TO_SIZE(index)), cursor_string(c));
	}
}

// Reads an offset and a size from `c`, and gives that part of the file.
static struct cursor section_of(struct cursor whole, struct cursor *c)
{
	cursor_seek(&whole, cursor_u64(c));
	return cursor_slice(&whole, cursor_u64(c));
}

static bool read_header(struct opening *opening, struct cursor *header, GError **error)
{
	struct perf_file *file = opening->file;
	struct cursor whole = *header;
	uint64_t attr_size = cursor_u64(header);
	struct cursor attrs = section_of(whole, header);
	uint64_t data_offset = cursor_u64(header), data_size = cursor_u64(header);
	cursor_bytes(header, 2 * sizeof(uint64_t));
	uint64_t features = cursor_u64(header);
	if (header->overrun || attrs.overrun || data_offset > whole.size ||
	    attr_size < PERF_ATTR_SIZE_VER0 + 2 * sizeof(uint64_t))
		return fail_with(error, ERROR_DAMAGED,
				 "its perf.data header is cut short or damaged");
	while (cursor_left(&attrs) >= attr_size) {
		struct cursor attr = cursor_slice(&attrs, attr_size - 2 * sizeof(uint64_t));
		add_event(file, attr, section_of(whole, &attrs));
	}
	file->unfinished = !data_size || data_size > whole.size - data_offset;
	if (file->unfinished)
		data_size = whole.size - data_offset;
	perf_file_add_part(file, whole.data + data_offset, data_size);
	struct cursor table = whole;
	cursor_seek(&table, data_offset + data_size);
	for (unsigned feature = 0; feature < 64; feature++) {
		if (!(features >> feature & 1))
			continue;
		struct cursor section = section_of(whole, &table);
		read_feature(opening, feature, &section);
	}
	return true;
}

static bool read_contents(struct opening *opening, const uint8_t *data, size_t size, GError **error)
{
	struct perf_file *file = opening->file;
	if (!perf_file_sniff(data, size))
		return fail_with(error, ERROR_DAMAGED, "it is not a perf.data file");
	if (memcmp(data, MAGIC, MAGIC_SIZE) != 0)
		return fail_with(error, ERROR_UNSUPPORTED,
				 "%s is not supported; decode the output of `perf script` instead",
				 data[0] == '2' ? "a perf.data of a big-endian machine" :
						  "version 1 of perf.data");
	struct cursor header = cursor_over(data, size, "the perf.data header");
	cursor_bytes(&header, MAGIC_SIZE);
	if (cursor_u64(&header) == PIPE_HEADER_SIZE) {
		perf_file_add_part(file, data + PIPE_HEADER_SIZE, size - PIPE_HEADER_SIZE);
		perf_file_visit(file, read_pipe_record, opening);
	} else if (!read_header(opening, &header, error)) {
		return false;
	}
	if (opening->is_stat)
		return fail_with(error, ERROR_UNSUPPORTED,
				 "it holds the totals of `perf stat record`, and no events; use "
				 "`perf record`");
	if (opening->arch && *opening->arch && !g_str_equal(opening->arch, "x86_64"))
		return fail_with(
			error, ERROR_UNSUPPORTED,
			"a perf.data recorded on %s is not supported; decode the output of "
			"`perf script` instead",
			opening->arch);
	return file->events->len ||
	       fail_with(error, ERROR_DAMAGED, "its perf.data header lists no events");
}

static void event_clear(void *event)
{
	g_free(((struct perf_file_event *)event)->name);
}

struct perf_file *perf_file_new(const uint8_t *data, size_t size, GError **error)
{
	g_autoptr(perf_file_t) file = g_new(struct perf_file, 1);
	*file = (struct perf_file){
		.events = g_array_new(false, false, sizeof(struct perf_file_event)),
		.event_ids = g_hash_table_new(NULL, NULL),
		.build_ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
		.parts = g_array_new(false, false, sizeof(struct cursor)),
	};
	g_array_set_clear_func(file->events, event_clear);
	struct opening opening = { .file = file };
	bool read = read_contents(&opening, data, size, error);
	g_free(opening.arch);
	return read ? g_steal_pointer(&file) : NULL;
}

void perf_file_free(struct perf_file *file)
{
	if (!file)
		return;
	g_array_unref(file->events);
	g_hash_table_unref(file->event_ids);
	g_hash_table_unref(file->build_ids);
	g_free(file->os_release);
	g_array_unref(file->parts);
	g_free(file);
}

void perf_file_add_part(struct perf_file *file, const uint8_t *data, size_t size)
{
	struct cursor part = cursor_over(data, size, "a perf record");
	g_array_append_val(file->parts, part);
}

// The compressed records of a part make one zstd stream, and a record may lie across two.
struct unpacker {
	ZSTD_DStream *stream;
	ZSTD_outBuffer out;
};

static bool visit_packed(struct perf_file *file, struct unpacker *unpacker,
			 struct perf_file_record *packed, perf_visitor *visit, void *context)
{
	if (!unpacker->stream)
		*unpacker = (struct unpacker){ ZSTD_createDStream(),
					       { g_malloc(UNPACKED_SIZE), UNPACKED_SIZE, 0 } };
	size_t size =
		packed->type == RECORD_COMPRESSED ? packed->body.size : cursor_u64(&packed->body);
	ZSTD_inBuffer in = { cursor_bytes(&packed->body, size), size, 0 };
	ZSTD_outBuffer *out = &unpacker->out;
	for (bool full = true; full || in.pos < in.size;) {
		if (!in.src || out->pos == out->size ||
		    ZSTD_isError(ZSTD_decompressStream(unpacker->stream, out, &in)))
			return false;
		full = out->pos == out->size;
		struct cursor c = cursor_over(out->dst, out->pos, "a compressed perf record");
		for (struct perf_file_record record; next_record(&c, &record);)
			visit(file, &record, context);
		out->pos -= c.at;
		memmove(out->dst, c.data + c.at, out->pos);
	}
	return true;
}

static bool visit_part(struct perf_file *file, struct cursor c, struct unpacker *unpacker,
		       perf_visitor *visit, void *context)
{
	for (struct perf_file_record record; next_record(&c, &record);) {
		if (record.type == RECORD_COMPRESSED || record.type == RECORD_COMPRESSED2) {
			if (!visit_packed(file, unpacker, &record, visit, context))
				return false;
			continue;
		}
		struct cursor peek = record.body;
		uint64_t following = record.type == RECORD_AUXTRACE	? cursor_u64(&peek) :
				     record.type == RECORD_TRACING_DATA ? cursor_u32(&peek) :
									  0;
		record.payload = c.data + c.at;
		record.payload_size = MIN(following, cursor_left(&c));
		cursor_bytes(&c, following);
		visit(file, &record, context);
	}
	return !c.overrun && !cursor_left(&c);
}

bool perf_file_visit(struct perf_file *file, perf_visitor *visit, void *context)
{
	bool whole = true;
	for (size_t i = 0; i < file->parts->len; i++) {
		struct unpacker unpacker = { 0 };
		whole &= visit_part(file, g_array_index(file->parts, struct cursor, i), &unpacker,
				    visit, context);
		ZSTD_freeDStream(unpacker.stream);
		g_free(unpacker.out.dst);
	}
	return whole;
}
