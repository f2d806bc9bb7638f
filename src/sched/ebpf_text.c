// The rows are `P:time:tid:priority:name`, `S:time:cpu:tid:state:next`, `W:time:cpu:target:tid`
// and `M:time:cpu:from:to:tid`. bpftrace drains its CPUs in turn, so they need sorting.
#include "sched/ebpf_text.h"

#include <stdlib.h>

#include "base/units.h"
#include "sched/capture.h"
#include "sched/translator.h"

enum {
	MOST_ROWS = 1 << 25,
	LINE_BYTES = 256,
};

struct row {
	uint64_t time_ns;
	uint32_t fields[4];
	char kind;
};

struct parsing {
	GArray *rows;
	GHashTable *priorities, *names; // By tid.
	uint64_t malformed;
};

// Returns the rest of the line, or NULL.
static const char *read_fields(const char *line, size_t count, struct row *row)
{
	for (size_t i = 0; i <= count; i++) {
		if (*line != ':' || !g_ascii_isxdigit(line[1]))
			return NULL;
		char *end;
		uint64_t number = strtoull(line + 1, &end, 16);
		line = end;
		if (i)
			row->fields[i - 1] = number;
		else
			row->time_ns = MIN(number, INT64_MAX);
	}
	return line;
}

static void take_line(struct parsing *parsing, char *line)
{
	line = g_strstrip(line + text_mark_length(line, strlen(line)));
	struct row row = { .kind = *line };
	if (!*line || !strchr("PSWM", *line) || line[1] != ':')
		return;
	const char *rest = read_fields(line + 1,
				       row.kind == 'P' ? 2 :
				       row.kind == 'W' ? 3 :
							 4,
				       &row);
	if (rest && row.kind == 'P' && *rest == ':') {
		void *tid = GUINT_TO_POINTER(row.fields[0]);
		g_hash_table_insert(parsing->priorities, tid, GUINT_TO_POINTER(row.fields[1]));
		g_hash_table_insert(parsing->names, tid, g_strdup(rest + 1));
	} else if (rest && row.kind != 'P' && !*rest && row.fields[0] < MOST_CPUS) {
		g_array_append_val(parsing->rows, row);
	} else {
		parsing->malformed++;
	}
}

static bool read_lines(struct parsing *parsing, struct byte_stream *text, GError **error)
{
	char line[LINE_BYTES];
	size_t length = 0, size;
	do {
		const uint8_t *data;
		if (!text->next(text, &data, &size, error))
			return false;
		for (size_t i = 0; i < size; i++) {
			if (data[i] == '\n' || data[i] == '\r') {
				line[length] = '\0';
				take_line(parsing, line);
				length = 0;
			} else if (length < LINE_BYTES - 1) {
				line[length++] = data[i];
			}
		}
		if (parsing->rows->len + g_hash_table_size(parsing->names) > MOST_ROWS)
			return fail_with(error, ERROR_UNSUPPORTED,
					 "ebpf_trace has more than %s rows; split it",
					 count_text(MOST_ROWS).text);
	} while (size);
	parsing->malformed += length > 0; // A number that is cut would be another number.
	return true;
}

static void describe(const struct parsing *parsing, uint32_t tid, struct record_text *name,
		     int16_t *priority)
{
	const char *text = g_hash_table_lookup(parsing->names, GUINT_TO_POINTER(tid));
	*name = (struct record_text){ text ?: "", text ? strlen(text) : 0 };
	*priority = text ? GPOINTER_TO_INT(g_hash_table_lookup(parsing->priorities,
							       GUINT_TO_POINTER(tid))) :
			   NORMAL_PRIORITY;
}

static struct sched_record record_of(const struct parsing *parsing,
				     const struct record_layout *layout, const struct row *row)
{
	const uint32_t *fields = row->fields;
	struct sched_record record;
	if (row->kind == 'S')
		record = (struct sched_record){ .kind = RECORD_SWITCH,
						.tid = fields[1],
						.state = record_layout_state(layout, fields[2]),
						.other_tid = fields[3] };
	else if (row->kind == 'W')
		record = (struct sched_record){ .kind = RECORD_WAKEUP,
						.to_cpu = MIN(fields[1], NO_CPU),
						.tid = fields[2] };
	else
		record = (struct sched_record){ .kind = RECORD_MIGRATION,
						.from_cpu = MIN(fields[1], NO_CPU),
						.to_cpu = MIN(fields[2], NO_CPU),
						.tid = fields[3] };
	describe(parsing, record.tid, &record.name, &record.priority);
	describe(parsing, record.other_tid, &record.next_name, &record.next_priority);
	return record;
}

static int earlier_first(const void *left, const void *right)
{
	const struct row *a = left, *b = right;
	return (a->time_ns > b->time_ns) - (a->time_ns < b->time_ns);
}

bool ebpf_text_decode(struct byte_stream *text, struct emitter *out, GError **error)
{
	g_autoptr(GArray) rows = g_array_new(false, false, sizeof(struct row));
	g_autoptr(GHashTable) priorities = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) names = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	struct parsing parsing = { rows, priorities, names, 0 };
	if (!read_lines(&parsing, text, error))
		return false;
	if (parsing.malformed)
		trace_warn(out->trace, "malformed rows of ebpf_trace left out: %s",
			   count_text(parsing.malformed).text);
	g_array_sort(rows, earlier_first);

	g_autoptr(translator_t) translator = translator_new(out, NULL);
	struct record_layout layout = { 0 };
	record_layout_init_states(&layout);
	uint64_t time_ns = 0;
	for (size_t i = 0; i < rows->len && !out->error; i++) {
		const struct row *row = &g_array_index(rows, struct row, i);
		struct sched_record record = record_of(&parsing, &layout, row);
		time_ns = row->time_ns - g_array_index(rows, struct row, 0).time_ns;
		translator_take(translator, time_ns, row->fields[0], &record);
	}
	json_object_update_new(trace_notes(out->trace),
			       json_pack("{ss ss sI}", "source", "sched", "states", "ftrace",
					 "duration_ns", (json_int_t)time_ns));
	return true;
}
