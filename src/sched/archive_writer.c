// Any trace as a SchedViz archive: its scheduler events, in pages of a layout of our own choosing.
#include <unistd.h>

#include "base/io.h"
#include "base/units.h"
#include "formats/output.h"
#include "sched/archive_pack.h"
#include "sched/page_file.h"
#include "trace/json_fields.h"

enum {
	PAGE_BYTES = 4096, // SchedViz reads no larger ones.
	NAME_BYTES = 16,
	MOST_GAPS = 1 << 18,
};

enum event_id {
	ID_SWITCH = 1,
	ID_WAKEUP,
	ID_WAKEUP_NEW,
	ID_MIGRATION,
};

struct common {
	uint16_t id;
	uint8_t context, preemption;
	int32_t current;
};

struct subject {
	char name[NAME_BYTES];
	int32_t tid, priority;
};

struct switch_record {
	struct common common;
	struct subject previous;
	int64_t state;
	struct subject next;
};

struct move_record {
	struct common common;
	struct subject subject;
	int32_t cpus[2]; // A wakeup has only the first.
};

#define FIELD(declaration, offset, size, is_signed) \
	"\tfield:" declaration ";\toffset:" #offset ";\tsize:" #size ";\tsigned:" #is_signed ";\n"
#define COMMON_FIELDS                                        \
	FIELD("unsigned short common_type", 0, 2, 0)         \
	FIELD("unsigned char common_flags", 2, 1, 0)         \
	FIELD("unsigned char common_preempt_count", 3, 1, 0) \
	FIELD("int common_pid", 4, 4, 1) "\n"

// clang-format off
static const char page_header[] =
	FIELD(" u64 timestamp", 0, 8, 0)
	FIELD(" local_t commit", 8, 8, 1)
	FIELD(" int overwrite", 8, 1, 1)
	FIELD(" char data", 16, 4080, 1);

static const char switch_fields[] =
	FIELD("char prev_comm[16]", 8, 16, 1)
	FIELD("pid_t prev_pid", 24, 4, 1)
	FIELD("int prev_prio", 28, 4, 1)
	FIELD("long prev_state", 32, 8, 1)
	FIELD("char next_comm[16]", 40, 16, 1)
	FIELD("pid_t next_pid", 56, 4, 1)
	FIELD("int next_prio", 60, 4, 1)
	"\nprint fmt: \"%d %s ==> %d\", REC->prev_pid, __print_flags(REC->prev_state, \"|\", "
	"{ 1, \"S\" }, { 2, \"D\" }, { 4, \"T\" }, { 16, \"X\" }), REC->next_pid\n";

static const char wakeup_fields[] =
	FIELD("char comm[16]", 8, 16, 1)
	FIELD("pid_t pid", 24, 4, 1)
	FIELD("int prio", 28, 4, 1)
	FIELD("int target_cpu", 32, 4, 1)
	"\nprint fmt: \"%d on %d\", REC->pid, REC->target_cpu\n";

static const char migration_fields[] =
	FIELD("char comm[16]", 8, 16, 1)
	FIELD("pid_t pid", 24, 4, 1)
	FIELD("int prio", 28, 4, 1)
	FIELD("int orig_cpu", 32, 4, 1)
	FIELD("int dest_cpu", 36, 4, 1)
	"\nprint fmt: \"%d from %d to %d\", REC->pid, REC->orig_cpu, REC->dest_cpu\n";
// clang-format on

struct cpu_pages {
	int fd;
	uint64_t spooled, last_ns;
	struct {
		uint64_t time_ns, used;
		uint8_t data[PAGE_BYTES - 2 * sizeof(uint64_t)];
	} page;
};

struct archive_writer {
	struct writer writer;
	struct trace *trace;
	struct outfile *file;
	struct capture *capture;
	uint64_t switches, left_out;
	struct cpu_pages *cpus[MOST_CPUS];
};

static bool end_page(struct cpu_pages *cpu, GError **error)
{
	if (!fd_write(cpu->fd, &cpu->page, PAGE_BYTES, PAGE_FILE_NAME, error))
		return false;
	cpu->spooled += PAGE_BYTES;
	memset(&cpu->page, 0, PAGE_BYTES);
	return true;
}

static void put(struct cpu_pages *cpu, const void *data, size_t size)
{
	memcpy(cpu->page.data + cpu->page.used, data, size);
	cpu->page.used += size;
}

static bool add_record(struct archive_writer *writer, uint16_t number, uint64_t time_ns,
		       const void *record, size_t size, GError **error)
{
	struct cpu_pages *cpu = writer->cpus[number];
	if (!cpu) {
		cpu = writer->cpus[number] = g_new0(struct cpu_pages, 1);
		cpu->fd = page_file_open(error);
		if (cpu->fd < 0)
			return false;
	}
	time_ns = MAX(time_ns, cpu->last_ns);
	uint64_t delta = time_ns - cpu->last_ns;
	bool fits = cpu->page.used + size + 3 * sizeof(uint32_t) <= sizeof(cpu->page.data);
	if ((!fits || delta >> (32 + PAGE_DELTA_BITS)) && !end_page(cpu, error))
		return false;
	if (!cpu->page.used) {
		cpu->page.time_ns = time_ns;
		delta = 0;
	} else if (delta >> PAGE_DELTA_BITS) {
		uint32_t words[] = { delta << PAGE_TYPE_BITS | PAGE_TIME_EXTEND,
				     delta >> PAGE_DELTA_BITS };
		put(cpu, words, sizeof(words));
		delta = 0;
	}
	put(cpu, &(uint32_t){ delta << PAGE_TYPE_BITS | size / 4 }, sizeof(uint32_t));
	put(cpu, record, size);
	cpu->last_ns = time_ns;
	writer->capture->end = MAX(writer->capture->end, time_ns);
	return true;
}

static struct subject subject_of(const struct trace *trace, uint32_t thread, int16_t priority)
{
	struct subject subject = { "swapper", 0, priority };
	if (thread != NO_THREAD) {
		subject.tid = trace_thread(trace, thread)->tid;
		strncpy(subject.name, trace_thread(trace, thread)->name, NAME_BYTES - 1);
	}
	return subject;
}

static bool add_switch(struct archive_writer *writer, const struct event *event, GError **error)
{
	static const uint8_t state_bits[] = { [STATE_UNKNOWN] = 1,
					      [STATE_SLEEPING] = 1,
					      [STATE_UNINTERRUPTIBLE] = 2,
					      [STATE_STOPPED] = 4,
					      [STATE_DEAD] = 16 };
	struct switch_record record = {
		.common.id = ID_SWITCH,
		.previous = subject_of(writer->trace, event->thread, event->sched.priority),
		.state = state_bits[MIN(event->sched.state, STATE_DEAD)],
		.next = subject_of(writer->trace, event->id, event->sched.next_priority),
	};
	record.common.current = record.previous.tid;
	writer->switches++;
	writer->capture->partial |= event->flags & EVENT_PARTIAL;
	return add_record(writer, event->cpu, event->time_ns, &record, sizeof(record), error);
}

static bool add_move(struct archive_writer *writer, const struct event *event, GError **error)
{
	uint16_t other_cpu =
		event->sched.other_cpu < MOST_CPUS ? event->sched.other_cpu : event->cpu;
	struct move_record record = {
		.common.id = ID_MIGRATION,
		.subject = subject_of(writer->trace, event->thread, event->sched.priority),
		.cpus = { other_cpu, event->cpu },
	};
	size_t size = sizeof(record);
	if (event->kind == EVENT_WAKEUP) {
		record.common.id = event->flags & EVENT_NEW_THREAD ? ID_WAKEUP_NEW : ID_WAKEUP;
		record.common.current = subject_of(writer->trace, event->id, 0).tid;
		record.cpus[0] = event->cpu;
		size -= sizeof(record.cpus[1]);
	}
	return add_record(writer, other_cpu, event->time_ns, &record, size, error);
}

static bool add_gap(struct archive_writer *writer, const struct event *event, GError **error)
{
	g_array_append_val(writer->capture->gaps, *event);
	return writer->capture->gaps->len <= MOST_GAPS ||
	       fail_with(
		       error, ERROR_UNSUPPORTED,
		       "the trace has over %s gaps, too many for an archive; export a part with --from and --to",
		       count_text(MOST_GAPS).text);
}

static bool consume(struct sink *sink, const struct event *events, size_t count, GError **error)
{
	struct archive_writer *writer = (struct archive_writer *)sink;
	bool done = true;
	for (const struct event *event = events; event < events + count && done; event++) {
		bool is_sched = event->kind >= EVENT_SWITCH && event->kind <= EVENT_MIGRATION;
		if (is_sched && (event->flags & EVENT_INFERRED))
			continue; // It never happened.
		bool is_seen = event->cpu < MOST_CPUS;
		if (event->kind == EVENT_SWITCH && is_seen)
			done = add_switch(writer, event, error);
		else if ((event->kind == EVENT_WAKEUP || event->kind == EVENT_MIGRATION) && is_seen)
			done = add_move(writer, event, error);
		else if (event->kind == EVENT_GAP &&
			 (event->id == GAP_LOST_SCHED || event->id == GAP_UNRECORDED))
			done = add_gap(writer, event, error);
		else
			writer->left_out++;
	}
	return done;
}

static bool add_format(struct capture *capture, GHashTable *texts, enum event_id id,
		       const char *name, const char *fields, GError **error)
{
	char *text =
		g_strdup_printf("name: %s\nID: %d\nformat:\n" COMMON_FIELDS "%s", name, id, fields);
	g_hash_table_insert(texts, g_strdup_printf("formats/sched/%s/format", name), text);
	return format_set_add(&capture->formats, text, strlen(text), error);
}

static bool describe_layout(struct capture *capture, GHashTable *texts, GError **error)
{
	g_hash_table_insert(texts, g_strdup("formats/header_page"), g_strdup(page_header));
	g_hash_table_insert(texts, g_strdup("options/overwrite"), g_strdup("0\n"));
	return page_layout_parse(&capture->layout, page_header, strlen(page_header), error) &&
	       add_format(capture, texts, ID_SWITCH, "sched_switch", switch_fields, error) &&
	       add_format(capture, texts, ID_WAKEUP, "sched_wakeup", wakeup_fields, error) &&
	       add_format(capture, texts, ID_WAKEUP_NEW, "sched_wakeup_new", wakeup_fields,
			  error) &&
	       add_format(capture, texts, ID_MIGRATION, "sched_migrate_task", migration_fields,
			  error);
}

// SchedViz draws nothing without a topology, so where it is unknown each CPU is a core.
static json_t *topology_of(const struct archive_writer *writer)
{
	json_t *known = json_object_get(trace_notes(writer->trace), "topology");
	if (json_array_size(known) && json_array_size(known) <= MOST_CPUS)
		return json_incref(known);
	json_t *topology = json_array();
	for (int cpu = 0; cpu < MOST_CPUS; cpu++)
		if (writer->cpus[cpu])
			json_array_append_new(topology,
					      json_pack("{si si si si}", "cpu", cpu, "node", 0,
							"package", 0, "core", cpu));
	return topology;
}

static json_t *keep_notes(const struct archive_writer *writer)
{
	const struct trace *trace = writer->trace;
	struct capture *capture = writer->capture;
	for (uint32_t id = 0; id < trace_thread_count(trace); id++)
		if (trace_thread(trace, id)->pid)
			g_hash_table_insert(capture->pids,
					    GINT_TO_POINTER(trace_thread(trace, id)->tid),
					    GINT_TO_POINTER(trace_thread(trace, id)->pid));
	capture->end = MAX(capture->end, field_count(trace_notes(trace), "duration_ns"));
	static const char *const keys[] = { "date", "command", "bystanders", "start_ns" };
	json_t *notes = json_object();
	for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
		json_object_set(notes, keys[i], json_object_get(trace_notes(trace), keys[i]));
	return notes;
}

static bool finish(struct writer *base, GError **error)
{
	struct archive_writer *writer = (struct archive_writer *)base;
	if (!writer->switches)
		return fail_with(
			error, ERROR_UNSUPPORTED,
			"the trace has no context switches, and a SchedViz archive holds nothing else; choose another format");
	if (writer->left_out)
		trace_warn(
			writer->trace,
			"a SchedViz archive holds only switches, wakeups and migrations; other events left out: %s",
			count_text(writer->left_out).text);
	if (writer->capture->partial)
		trace_warn(
			writer->trace,
			"the trace has only some threads' switches, so SchedViz will show other programs' time as idle");
	for (uint32_t number = 0; number < MOST_CPUS; number++) {
		struct cpu_pages *cpu = writer->cpus[number];
		if (cpu && !end_page(cpu, error))
			return false;
		if (cpu)
			capture_set_pages(writer->capture, number,
					  byte_stream_of_file(cpu->fd, 0, cpu->spooled),
					  cpu->spooled);
	}
	g_autoptr(GHashTable) texts =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	g_autoptr(json_t) topology = topology_of(writer);
	g_autoptr(json_t) notes = keep_notes(writer);
	uint64_t broken_links = 0;
	bool done =
		describe_layout(writer->capture, texts, error) &&
		archive_pack(writer->capture, &(struct archive_extras){ texts, topology, notes },
			     false, writer->file, &broken_links, error);
	if (broken_links)
		trace_warn(writer->trace, BROKEN_LINKS_WARNING, count_text(broken_links).text);
	return done;
}

static void writer_free(struct writer *base)
{
	struct archive_writer *writer = (struct archive_writer *)base;
	for (size_t number = 0; number < MOST_CPUS; number++) {
		if (writer->cpus[number])
			fd_close(&writer->cpus[number]->fd);
		g_free(writer->cpus[number]);
	}
	capture_free(writer->capture);
	g_free(writer);
}

static struct writer *create(struct trace *trace, struct outfile *file)
{
	struct archive_writer *writer = g_new0(struct archive_writer, 1);
	writer->writer = (struct writer){ { consume }, finish, writer_free };
	writer->trace = trace;
	writer->file = file;
	writer->capture = capture_new();
	return &writer->writer;
}

const struct writer_type archive_writer = {
	.name = "schedviz",
	.suffixes = { ".tar", ".tgz" },
	.binary = true,
	.gzipped = true,
	.create = create,
};
