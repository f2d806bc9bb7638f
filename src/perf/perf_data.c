#include "perf/perf_data.h"

#include <fcntl.h>

#include "base/io.h"
#include "base/units.h"
#include "perf/auxtrace.h"
#include "perf/sample_stacks.h"
#include "perf/sideband.h"
#include "pt/decode.h"

struct period {
	uint64_t after_ns, until_ns;
};

struct perf_data {
	struct trace *trace;
	struct findings *findings;
	struct binaries *binaries;
	struct sideband sideband;
	struct auxtrace aux;
	GPtrArray *mappings, *files;
	GArray *kept_tsc, *kept_ns; // NULL to keep everything.
	GHashTable *kept_pids; // The same.
	int32_t started_pid;
	uint64_t started_ns;
	const struct infile *progress;
};

struct perf_data *perf_data_new(struct trace *trace, const json_t *extra,
				const struct module_search *search, GError **error)
{
	struct binaries *binaries = binaries_new(extra, search, error);
	if (!binaries)
		return NULL;
	struct perf_data *data = g_new(struct perf_data, 1);
	*data = (struct perf_data){
		.trace = trace,
		.findings = findings_new(trace, (struct stack_options){ 0 }),
		.binaries = binaries,
		.mappings = g_ptr_array_new_with_free_func((GDestroyNotify)g_mapped_file_unref),
		.files = g_ptr_array_new_with_free_func((GDestroyNotify)perf_file_free),
	};
	sideband_init(&data->sideband, binaries);
	auxtrace_init(&data->aux);
	return data;
}

void perf_data_free(struct perf_data *data)
{
	if (!data)
		return;
	findings_free(data->findings);
	binaries_free(data->binaries);
	sideband_clear(&data->sideband);
	auxtrace_clear(&data->aux);
	g_ptr_array_unref(data->files);
	g_ptr_array_unref(data->mappings);
	g_clear_pointer(&data->kept_tsc, g_array_unref);
	g_clear_pointer(&data->kept_ns, g_array_unref);
	g_clear_pointer(&data->kept_pids, g_hash_table_unref);
	g_free(data);
}

struct findings *perf_data_findings(struct perf_data *data)
{
	return data->findings;
}

struct binaries *perf_data_binaries(struct perf_data *data)
{
	return data->binaries;
}

static void survey_record(struct perf_file *file, struct perf_file_record *record, void *context)
{
	struct perf_data *data = context;
	auxtrace_add(&data->aux, file, record);
	sideband_add(&data->sideband, file, record);
}

static void expect_build(void *path, void *build_id, void *binaries)
{
	binaries_expect(binaries, path, build_id);
}

static bool add_file(struct perf_data *data, struct perf_file *file, bool live, GError **error)
{
	g_ptr_array_add(data->files, file);
	g_hash_table_foreach(file->build_ids, expect_build, data->binaries);
	binaries_expect_kernel(data->binaries, file->os_release, 0);
	bool whole = perf_file_visit(file, survey_record, data);
	if (data->aux.refusal) {
		g_propagate_error(error, g_error_copy(data->aux.refusal));
		return false;
	}
	if (!live && (!whole || file->unfinished))
		trace_warn(
			data->trace,
			"the perf.data is cut short or damaged; what comes before that is decoded");
	return true;
}

bool perf_data_add_bytes(struct perf_data *data, const uint8_t *bytes, size_t size, GError **error)
{
	struct perf_file *file = perf_file_new(bytes, size, error);
	return file && add_file(data, file, false, error);
}

static const uint8_t *map_file(struct perf_data *data, const char *path, size_t *size,
			       GError **error)
{
	g_auto(scoped_fd) fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (fd < 0) {
		error_set_errno(error, "cannot read %s", path);
		return NULL;
	}
	GMappedFile *mapping = g_mapped_file_new_from_fd(fd, false, error);
	if (!mapping) {
		g_prefix_error(error, "cannot read %s: ", path);
		return NULL;
	}
	g_ptr_array_add(data->mappings, mapping);
	*size = g_mapped_file_get_length(mapping);
	return (const uint8_t *)(g_mapped_file_get_contents(mapping) ?: "");
}

bool perf_data_is_folder(const char *path)
{
	g_autofree char *header = g_build_filename(path, "data", NULL);
	g_auto(scoped_fd) fd = open(header, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	uint8_t head[8];
	return fd >= 0 && fd_read(fd, head, sizeof(head), header, NULL) == sizeof(head) &&
	       perf_file_sniff(head, sizeof(head));
}

static bool add_folder(struct perf_data *data, struct perf_file *file, const char *folder,
		       GError **error)
{
	size_t size;
	for (unsigned i = 0;; i++) {
		g_autofree char *path = g_strdup_printf("%s/data.%u", folder, i);
		if (!g_file_test(path, G_FILE_TEST_EXISTS))
			break;
		const uint8_t *part = map_file(data, path, &size, error);
		if (!part)
			return false;
		perf_file_add_part(file, part, size);
	}
	g_autofree char *kallsyms = g_build_filename(folder, "kcore_dir/kallsyms", NULL);
	g_autofree char *kcore = g_build_filename(folder, "kcore_dir/kcore", NULL);
	if (g_file_test(kallsyms, G_FILE_TEST_EXISTS) &&
	    !binaries_load_kallsyms(data->binaries, kallsyms, error))
		return false;
	if (!g_file_test(kcore, G_FILE_TEST_EXISTS))
		return true;
	const uint8_t *image = map_file(data, kcore, &size, error);
	return image && sideband_add_kcore(&data->sideband, image, size, error);
}

bool perf_data_add_path(struct perf_data *data, const char *path, bool live, GError **error)
{
	bool is_folder = g_file_test(path, G_FILE_TEST_IS_DIR);
	g_autofree char *header = g_build_filename(path, is_folder ? "data" : NULL, NULL);
	size_t size;
	const uint8_t *bytes = map_file(data, header, &size, error);
	g_autoptr(perf_file_t) file = bytes ? perf_file_new(bytes, size, error) : NULL;
	return file && (!is_folder || add_folder(data, file, path, error)) &&
	       add_file(data, g_steal_pointer(&file), live, error);
}

uint64_t perf_data_time_ns(const struct perf_data *data, struct clock_pair moment)
{
	return data->aux.present ? timing_ns(&data->aux.timing, moment.ticks) : moment.ns;
}

void perf_data_keep(struct perf_data *data, struct clock_pair after, struct clock_pair until)
{
	if (!data->kept_tsc) {
		data->kept_tsc = g_array_new(false, false, sizeof(struct tsc_range));
		data->kept_ns = g_array_new(false, false, sizeof(struct period));
	}
	struct tsc_range range = { after.ticks, until.ticks };
	struct period period = { perf_data_time_ns(data, after), perf_data_time_ns(data, until) };
	g_array_append_val(data->kept_tsc, range);
	g_array_append_val(data->kept_ns, period);
}

void perf_data_keep_process(struct perf_data *data, int32_t pid)
{
	data->kept_pids = data->kept_pids ?: g_hash_table_new(NULL, NULL);
	g_hash_table_add(data->kept_pids, GINT_TO_POINTER(pid));
}

void perf_data_keep_from_exec(struct perf_data *data, int32_t pid)
{
	const GArray *execs = pt_history_execs(data->sideband.history);
	data->started_pid = pid;
	for (size_t i = 0; i < execs->len; i++) {
		struct exec exec = g_array_index(execs, struct exec, i);
		if (exec.tid == pid && (!data->started_ns || exec.time_ns < data->started_ns))
			data->started_ns = exec.time_ns;
	}
}

struct perf_reach perf_data_reach(const struct perf_data *data)
{
	struct perf_reach reach = { .from_ns = UINT64_MAX };
	g_autoptr(GPtrArray) streams = auxtrace_streams(&data->aux, data->kept_tsc);
	for (size_t i = 0; i < streams->len; i++) {
		const GArray *segments = ((const struct stream *)streams->pdata[i])->segments;
		uint64_t bytes = 0;
		for (size_t j = segments->len; j-- > 0;) {
			const struct segment *segment = &g_array_index(segments, struct segment, j);
			uint64_t time_ns = timing_ns(&data->aux.timing, segment->tsc);
			bytes += segment->size;
			reach.from_ns = MIN(reach.from_ns, time_ns);
			if (segment->follows_loss && time_ns > reach.whole_from_ns) {
				reach.whole_from_ns = time_ns;
				reach.ring_bytes = bytes;
			}
		}
	}
	return reach;
}

static bool wants_process(void *context, int32_t pid, uint64_t time_ns)
{
	const struct perf_data *data = context;
	if (pid == data->started_pid && time_ns < data->started_ns)
		return false;
	return !data->kept_pids || g_hash_table_contains(data->kept_pids, GINT_TO_POINTER(pid));
}

static void report_progress(void *context, uint64_t done, uint64_t total)
{
	const struct perf_data *data = context;
	if (data->progress)
		infile_report(data->progress, done, total);
}

static void decode_packets(struct perf_data *data, struct pt_code *code)
{
	g_autoptr(GPtrArray) streams = auxtrace_streams(&data->aux, data->kept_tsc);
	for (size_t i = 0; i < streams->len; i++) {
		const struct stream *stream = streams->pdata[i];
		if (stream->cpu >= 0 && !data->sideband.has_switches)
			trace_warn(data->trace,
				   "the recording is per CPU and holds no context "
				   "switches, so branches may be given to the wrong thread");
		if (!stream->segments->len && stream->unusable_bytes)
			trace_warn(data->trace,
				   "skipped %s bytes of Intel PT with no usable sync point",
				   count_text(stream->unusable_bytes).text);
	}
	struct pt_job job = {
		.streams = (struct stream **)streams->pdata,
		.stream_count = streams->len,
		.timing = data->aux.timing,
		.history = data->sideband.history,
		.code = code,
		.wants = wants_process,
		.progress = report_progress,
		.context = data,
	};
	pt_decode(&job, findings_stacks(data->findings));
}

struct sampling {
	struct perf_data *data;
	struct sample_stacks *stacks;
	uint32_t *events; // The findings' id for each event of the file.
	// By tid, the time of the latest sample in earlier files and in all: snapshots overlap.
	GHashTable *earlier, *latest;
	size_t malformed;
};

static bool is_kept(const struct sampling *sampling, const struct perf_fields *sample)
{
	const GArray *periods = sampling->data->kept_ns;
	bool kept = !periods;
	for (size_t i = 0; !kept && i < periods->len; i++) {
		struct period period = g_array_index(periods, struct period, i);
		kept = sample->time_ns > period.after_ns && sample->time_ns <= period.until_ns;
	}
	void *earlier_ns = g_hash_table_lookup(sampling->earlier, GINT_TO_POINTER(sample->tid));
	return kept && wants_process(sampling->data, sample->pid, sample->time_ns) &&
	       (!earlier_ns || sample->time_ns > GPOINTER_TO_SIZE(earlier_ns));
}

static void add_sample(struct perf_file *file, struct perf_file_record *record, void *context)
{
	struct sampling *sampling = context;
	struct perf_data *data = sampling->data;
	struct perf_fields sample;
	if (record->type == PERF_RECORD_LOST) {
		sample = perf_fields_of_other(file, record);
	} else if (record->type != PERF_RECORD_SAMPLE) {
		return;
	} else if (!perf_fields_of_sample(file, record, &sample)) {
		sampling->malformed++;
		return;
	}
	if (!is_kept(sampling, &sample))
		return;
	uint32_t thread = trace_add_thread(data->trace, MAX(sample.pid, 0), sample.tid, NULL);
	if (record->type == PERF_RECORD_LOST) {
		cursor_u64(&record->body);
		findings_add_lost_samples(data->findings, thread, sample.time_ns,
					  cursor_u64(&record->body));
		return;
	}
	void *tid = GINT_TO_POINTER(sample.tid);
	if (sample.time_ns > GPOINTER_TO_SIZE(g_hash_table_lookup(sampling->latest, tid)))
		g_hash_table_insert(sampling->latest, tid, GSIZE_TO_POINTER(sample.time_ns));
	findings_add_sample(
		data->findings,
		(struct found_sample){
			.time_ns = sample.time_ns,
			.period = sample.period,
			.thread = thread,
			.stack = sample_stacks_add(sampling->stacks, &sample),
			.event = sampling->events[sample.event -
						  (struct perf_file_event *)file->events->data],
		});
}

static void copy_entry(void *key, void *value, void *table)
{
	g_hash_table_insert(table, key, value);
}

static void decode_samples(struct perf_data *data, struct pt_code *code)
{
	g_autoptr(sample_stacks_t) stacks =
		sample_stacks_new(data->trace, data->sideband.history, data->binaries, code);
	g_autoptr(GHashTable) earlier = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) latest = g_hash_table_new(NULL, NULL);
	struct sampling sampling = { data, stacks, .earlier = earlier, .latest = latest };
	for (size_t i = 0; i < data->files->len; i++) {
		struct perf_file *file = data->files->pdata[i];
		g_autofree uint32_t *events = sampling.events = g_new(uint32_t, file->events->len);
		for (size_t j = 0; j < file->events->len; j++) {
			const struct perf_file_event *event =
				&g_array_index(file->events, struct perf_file_event, j);
			events[j] = findings_event(data->findings, event->name,
						   event->attr.freq ? event->attr.sample_freq : 0);
		}
		perf_file_visit(file, add_sample, &sampling);
		g_hash_table_foreach(latest, copy_entry, earlier);
	}
	if (sampling.malformed)
		trace_warn(data->trace, "skipped %s damaged samples",
			   count_text(sampling.malformed).text);
}

bool perf_data_decode(struct perf_data *data, const struct infile *progress, GError **error)
{
	if (!binaries_check_executable(data->binaries, error))
		return false;
	data->progress = progress;
	pt_history_seal(data->sideband.history, data->aux.whole_cpus);
	g_autoptr(pt_code_t) code = code_new(data->binaries);
	decode_packets(data, code);
	decode_samples(data, code);
	sideband_name_threads(&data->sideband, data->trace);
	binaries_warn(data->binaries, data->trace);
	if (data->sideband.lost_records)
		trace_warn(data->trace,
			   "perf lost %s records; record again with a larger --mmap-pages",
			   count_text(data->sideband.lost_records).text);
	if (findings_start_ns(data->findings) == UINT64_MAX)
		trace_warn(data->trace, "perf recorded no branches and no samples");
	return true;
}
