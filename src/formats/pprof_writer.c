// pprof's profile.proto. Each call path is a sample with two values: its calls or samples, and
// its own time. A function and its one location have the function's id plus one.
#include "base/clock.h"
#include "formats/path_profile.h"
#include "formats/protobuf.h"
#include "trace/json_fields.h"

enum {
	PROFILE_SAMPLE_TYPE = 1,
	PROFILE_SAMPLE,
	PROFILE_MAPPING,
	PROFILE_LOCATION,
	PROFILE_FUNCTION,
	PROFILE_STRING,
	PROFILE_TIME_NS = 9,
	PROFILE_DURATION_NS,
	PROFILE_DEFAULT_SAMPLE_TYPE = 14,
	ID = 1, // Of a mapping, location or function.
	VALUE_TYPE = 1,
	VALUE_UNIT,
	SAMPLE_LOCATIONS = 1,
	SAMPLE_VALUES,
	MAPPING_FILE = 5,
	MAPPING_HAS_FUNCTIONS = 7,
	LOCATION_MAPPING = 2,
	LOCATION_LINE = 4,
	LINE_FUNCTION = 1,
	LINE_NUMBER,
	FUNCTION_NAME = 2,
	FUNCTION_SYMBOL,
	FUNCTION_FILE,
	FUNCTION_LINE,
};

struct pprof {
	GByteArray *out;
	GByteArray *strings; // Their fields, which follow everything else.
	GHashTable *string_ids, *mapping_ids;
};

// `text` must outlive the profile.
static uint32_t string_id(struct pprof *pprof, const char *text)
{
	void *id;
	if (!g_hash_table_lookup_extended(pprof->string_ids, text, NULL, &id)) {
		id = GUINT_TO_POINTER(g_hash_table_size(pprof->string_ids));
		g_hash_table_insert(pprof->string_ids, (void *)text, id);
		protobuf_text(pprof->strings, PROFILE_STRING, text);
	}
	return GPOINTER_TO_UINT(id);
}

static void put_text(struct pprof *pprof, unsigned field, const char *text)
{
	protobuf_number(pprof->out, field, string_id(pprof, text));
}

static void put_sample_type(struct pprof *pprof, const char *type, const char *unit)
{
	size_t start = protobuf_open(pprof->out, PROFILE_SAMPLE_TYPE);
	put_text(pprof, VALUE_TYPE, type);
	put_text(pprof, VALUE_UNIT, unit);
	protobuf_close(pprof->out, start);
}

static void put_header(struct pprof *pprof, const struct path_profile *profile)
{
	const json_t *notes = trace_notes(profile->trace);
	string_id(pprof, "");
	put_sample_type(pprof, profile->sampled ? "samples" : "calls", "count");
	put_sample_type(pprof, "time", "nanoseconds");
	put_text(pprof, PROFILE_DEFAULT_SAMPLE_TYPE, "time");
	uint64_t end_ns = field_count(notes, "duration_ns");
	protobuf_number(pprof->out, PROFILE_DURATION_NS,
			end_ns - MIN(field_count(notes, "start_ns"), end_ns));
	g_autoptr(GDateTime) date = g_date_time_new_from_iso8601(field_text(notes, "date"), NULL);
	if (date)
		protobuf_number(pprof->out, PROFILE_TIME_NS, g_date_time_to_unix(date) * NS_PER_S);
}

static uint32_t mapping_id(struct pprof *pprof, const char *module)
{
	uint32_t id = GPOINTER_TO_UINT(g_hash_table_lookup(pprof->mapping_ids, module));
	if (id)
		return id;
	id = g_hash_table_size(pprof->mapping_ids) + 1;
	g_hash_table_insert(pprof->mapping_ids, (void *)module, GUINT_TO_POINTER(id));
	size_t start = protobuf_open(pprof->out, PROFILE_MAPPING);
	protobuf_number(pprof->out, ID, id);
	put_text(pprof, MAPPING_FILE, module);
	protobuf_number(pprof->out, MAPPING_HAS_FUNCTIONS, true);
	protobuf_close(pprof->out, start);
	return id;
}

static void put_function(struct pprof *pprof, const struct trace_function *function, uint32_t id)
{
	GByteArray *out = pprof->out;
	uint32_t mapping = mapping_id(pprof, function->module);
	size_t start = protobuf_open(out, PROFILE_FUNCTION);
	protobuf_number(out, ID, id);
	put_text(pprof, FUNCTION_NAME, function->name);
	put_text(pprof, FUNCTION_SYMBOL, *function->symbol ? function->symbol : function->name);
	put_text(pprof, FUNCTION_FILE, function->file);
	protobuf_number(out, FUNCTION_LINE, function->line);
	protobuf_close(out, start);

	start = protobuf_open(out, PROFILE_LOCATION);
	protobuf_number(out, ID, id);
	protobuf_number(out, LOCATION_MAPPING, mapping);
	size_t line = protobuf_open(out, LOCATION_LINE);
	protobuf_number(out, LINE_FUNCTION, id);
	protobuf_number(out, LINE_NUMBER, function->line);
	protobuf_close(out, line);
	protobuf_close(out, start);
}

static void put_sample(GByteArray *out, const struct call_node *nodes, uint32_t id, uint64_t count)
{
	size_t start = protobuf_open(out, PROFILE_SAMPLE);
	size_t list = protobuf_open(out, SAMPLE_LOCATIONS);
	for (uint32_t at = id; at != ROOT_NODE; at = nodes[at].parent)
		protobuf_varint(out, nodes[at].function + 1);
	protobuf_close(out, list);
	list = protobuf_open(out, SAMPLE_VALUES);
	protobuf_varint(out, count);
	protobuf_varint(out, nodes[id].self_ns);
	protobuf_close(out, list);
	protobuf_close(out, start);
}

static bool send(GByteArray *bytes, struct outfile *file, GError **error)
{
	bool sent = outfile_write(file, bytes->data, bytes->len, error);
	g_byte_array_set_size(bytes, 0);
	return sent;
}

static bool write_pprof(const struct path_profile *profile, struct outfile *file, GError **error)
{
	g_autoptr(GByteArray) out = g_byte_array_new();
	g_autoptr(GByteArray) strings = g_byte_array_new();
	g_autoptr(GHashTable) string_ids = g_hash_table_new(g_str_hash, g_str_equal);
	g_autoptr(GHashTable) mapping_ids = g_hash_table_new(g_str_hash, g_str_equal);
	g_autofree bool *defined = g_new0(bool, trace_function_count(profile->trace));
	struct pprof pprof = { out, strings, string_ids, mapping_ids };
	put_header(&pprof, profile);
	const struct call_node *nodes = call_tree_nodes(profile->tree);
	for (uint32_t id = ROOT_NODE; (id = call_tree_next(profile->tree, id, false)) != NO_NODE;) {
		uint32_t function = nodes[id].function;
		if (!defined[function])
			put_function(&pprof, trace_function(profile->trace, function),
				     function + 1);
		defined[function] = true;
		uint64_t count = profile->sampled ? nodes[id].self_samples : nodes[id].calls;
		if (count || nodes[id].self_ns)
			put_sample(out, nodes, id, count);
		if (!send(out, file, error))
			return false;
	}
	return send(out, file, error) && send(strings, file, error);
}

static struct writer *pprof_create(struct trace *trace, struct outfile *file)
{
	return path_profile_writer_new(trace, file, write_pprof);
}

const struct writer_type pprof_writer = {
	.name = "pprof",
	.suffixes = { ".pprof", ".pb" },
	.binary = true,
	.gzipped = true,
	.create = pprof_create,
};
