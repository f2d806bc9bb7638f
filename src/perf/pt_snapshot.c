#include "perf/pt_snapshot.h"

#include <string.h>

#include "perf/perf_data.h"

#define FILE_NAME "pt.json"
#define LAYOUT "{s:I, s:o, s:o, s:i, s:[II], s:[II]}"

enum {
	VERSION = 1
};

static bool add_files(struct perf_data *data, const char *directory, const json_t *files,
		      GError **error)
{
	for (size_t i = 0; i < json_array_size(files); i++) {
		const char *name = json_string_value(json_array_get(files, i));
		if (!name || strchr(name, '/'))
			return fail_with(error, ERROR_DAMAGED, "%s lists a bad file name",
					 FILE_NAME);
		g_autofree char *path = g_build_filename(directory, name, NULL);
		if (!perf_data_add_path(data, path, true, error)) {
			g_prefix_error(error, "%s: ", name);
			return false;
		}
	}
	return true;
}

// From the recording's clock to CLOCK_MONOTONIC_RAW.
static struct clock_scale scale_of(const struct perf_data *data, struct clock_pair first,
				   struct clock_pair last)
{
	return clock_scale_between((struct clock_pair){ perf_data_time_ns(data, first), first.ns },
				   (struct clock_pair){ perf_data_time_ns(data, last), last.ns });
}

static bool measure(const struct pt_snapshot *saved, const char *directory,
		    struct snapshot *snapshot, GError **error)
{
	g_autoptr(trace_t) unused = trace_new();
	g_autoptr(perf_data_t) data = perf_data_new(unused, NULL, NULL, error);
	if (!data || !add_files(data, directory, saved->files, error))
		return false;
	perf_data_keep(data, saved->after, saved->until);
	struct perf_reach reach = perf_data_reach(data);
	struct clock_scale scale = scale_of(data, saved->after, saved->until);
	uint64_t to_ns = saved->until.ns;
	snapshot->to_ns = to_ns;
	snapshot->from_ns = reach.from_ns == UINT64_MAX ?
				    saved->after.ns :
				    MIN(clock_scale_ns(&scale, reach.from_ns), to_ns);
	snapshot->whole_from_ns = reach.whole_from_ns ?
					  MIN(clock_scale_ns(&scale, reach.whole_from_ns), to_ns) :
					  snapshot->from_ns;
	snapshot->ring_bytes = reach.ring_bytes;
	return true;
}

bool pt_snapshot_save(const struct pt_snapshot *saved, const char *directory,
		      struct snapshot *snapshot, GError **error)
{
	g_autoptr(json_t) json = json_pack(
		LAYOUT, "version", (json_int_t)VERSION, "files", json_incref(saved->files),
		"modules", json_incref(saved->modules), "started_pid", saved->started_pid, "after",
		(json_int_t)saved->after.ticks, (json_int_t)saved->after.ns, "until",
		(json_int_t)saved->until.ticks, (json_int_t)saved->until.ns);
	if (saved->only_pids)
		json_object_set(json, "only_pids", saved->only_pids);
	g_autofree char *path = g_build_filename(snapshot->directory, FILE_NAME, NULL);
	if (json_dump_file(json, path, JSON_COMPACT) < 0)
		return fail_errno(error, "cannot write %s", path);
	return measure(saved, directory, snapshot, error);
}

// `saved` points into the result.
static json_t *load(const char *path, struct pt_snapshot *saved, GError **error)
{
	json_error_t problem;
	g_autoptr(json_t) json = json_load_file(path, 0, &problem);
	json_int_t version = json_integer_value(json_object_get(json, "version"));
	if (version > VERSION) {
		g_set_error(error, REARVIEW_ERROR, ERROR_UNSUPPORTED,
			    "%s is from a later release (layout %lld); decode it with that one",
			    path, version);
		return NULL;
	}
	if (!json ||
	    json_unpack_ex(json, &problem, 0, LAYOUT, "version", &version, "files", &saved->files,
			   "modules", &saved->modules, "started_pid", &saved->started_pid, "after",
			   &saved->after.ticks, &saved->after.ns, "until", &saved->until.ticks,
			   &saved->until.ns) < 0) {
		g_set_error(error, REARVIEW_ERROR, ERROR_DAMAGED, "%s is damaged: %s", path,
			    problem.text);
		return NULL;
	}
	saved->only_pids = json_object_get(json, "only_pids");
	return g_steal_pointer(&json);
}

static bool decode(const struct decode_job *job, const struct pt_snapshot *saved, size_t count,
		   GError **error)
{
	const struct pt_snapshot *last = &saved[count - 1];
	g_autoptr(perf_data_t) data =
		perf_data_new(job->out->trace, job->extra, job->search, error);
	if (!data || !add_files(data, job->directory, last->files, error))
		return false;
	for (size_t i = 0; i < count; i++) {
		perf_data_keep(data, saved[i].after, saved[i].until);
		binaries_expect_saved(perf_data_binaries(data), saved[i].modules, job->directory);
	}
	for (size_t i = 0; i < json_array_size(last->only_pids); i++)
		perf_data_keep_process(data,
				       json_integer_value(json_array_get(last->only_pids, i)));
	if (last->started_pid)
		perf_data_keep_from_exec(data, last->started_pid);
	struct clock_scale scale = scale_of(data, saved->after, last->until);
	scale.base.ns -= job->origin_ns;
	return perf_data_decode(data, NULL, error) &&
	       findings_emit(perf_data_findings(data), &scale, job->out, error);
}

bool pt_snapshots_decode(const struct decode_job *job, GError **error)
{
	g_autoptr(json_t) loaded = json_array();
	g_autofree struct pt_snapshot *saved = g_new0(struct pt_snapshot, job->snapshot_count);
	for (size_t i = 0; i < job->snapshot_count; i++) {
		g_autofree char *path =
			g_build_filename(job->snapshots[i].directory, FILE_NAME, NULL);
		if (!g_file_test(path, G_FILE_TEST_EXISTS))
			continue;
		json_t *json = load(path, &saved[json_array_size(loaded)], error);
		if (!json)
			return false;
		json_array_append_new(loaded, json);
	}
	return !json_array_size(loaded) || decode(job, saved, json_array_size(loaded), error);
}
