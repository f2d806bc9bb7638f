// SchedViz archives. Files are known by the ends of their paths, and come in any order.
#include "formats/input.h"
#include "sched/archive_notes.h"
#include "sched/ebpf_text.h"
#include "sched/tar_walk.h"
#include "sched/topology.h"

enum {
	MOST_TEXT_BYTES = 1 << 20,
	MOST_NOTES_BYTES = 1 << 26,
	MOST_FORMAT_BYTES = 1 << 26, // Of all formats together.
};

struct unpacking {
	struct tar_walk *walk;
	struct trace *trace;
	struct capture *capture;
	json_t *topology, *notes;
	GArray *stats; // struct cpu_stats, by CPU.
	struct byte_stream *ebpf_text;
	size_t format_bytes;
	bool overwrite, has_traces;
};

// The last parts of a path, from the end; "" where it has fewer.
struct path_end {
	const char *name, *folder, *cpu, *node;
};

static const char *part_of(char **parts, size_t from_end)
{
	size_t count = g_strv_length(parts);
	return from_end < count ? parts[count - 1 - from_end] : "";
}

static void take_notes(struct unpacking *unpacking, const char *text)
{
	json_error_t fault;
	json_decref(unpacking->notes);
	unpacking->notes = json_loads(text, 0, &fault);
	if (!unpacking->notes)
		trace_warn(
			unpacking->trace,
			"rearview/recording.json is damaged (line %d), so the archive is read without it",
			fault.line);
}

static bool take_format(struct unpacking *unpacking, const char *path, const GString *text,
			GError **error)
{
	unpacking->format_bytes += text->len;
	if (unpacking->format_bytes > MOST_FORMAT_BYTES)
		return fail_with(error, ERROR_DAMAGED, "the formats are over the limit of 64M");
	g_autoptr(GError) fault = NULL;
	if (!format_set_add(&unpacking->capture->formats, text->str, text->len, &fault) &&
	    trace_warnings(unpacking->trace)->len < 10)
		trace_warn(unpacking->trace, "%s is left out: %s", path, fault->message);
	return true;
}

static bool take_text(struct unpacking *unpacking, const char *path, struct path_end end,
		      GError **error)
{
	bool is_notes =
		g_str_equal(end.folder, "rearview") && g_str_equal(end.name, "recording.json");
	bool is_pids = g_str_equal(end.folder, "rearview") && g_str_equal(end.name, "pids");
	bool is_option = g_str_equal(end.folder, "options") && g_str_equal(end.name, "overwrite");
	int32_t stats_cpu = g_str_equal(end.folder, "stats") ? numbered_name(end.name, "cpu") : -1;
	bool is_topology = g_str_equal(end.folder, "topology") &&
			   numbered_name(end.cpu, "cpu") >= 0 &&
			   g_strv_contains(topology_file_names, end.name);
	bool is_header = g_str_equal(end.name, "header_page");
	if (!is_notes && !is_pids && !is_option && stats_cpu < 0 && !is_topology && !is_header &&
	    !g_str_equal(end.name, "format"))
		return true;
	g_autoptr(GString) text = tar_walk_text(
		unpacking->walk, is_notes || is_pids ? MOST_NOTES_BYTES : MOST_TEXT_BYTES, error);
	if (!text || tar_walk_is_cut(unpacking->walk))
		return text;
	const char *plain = text->str + text_mark_length(text->str, text->len);
	if (is_header)
		return page_layout_parse(&unpacking->capture->layout, text->str, text->len, error);
	if (is_notes) {
		take_notes(unpacking, plain);
	} else if (is_pids) {
		capture_add_pids(unpacking->capture, plain);
	} else if (is_option) {
		unpacking->overwrite = plain[strspn(plain, " \r\n")] != '0';
	} else if (is_topology) {
		topology_add_file(unpacking->topology, MAX(numbered_name(end.node, "node"), 0),
				  numbered_name(end.cpu, "cpu"), end.name, plain);
	} else if (stats_cpu >= 0) {
		g_array_set_size(unpacking->stats, MAX(unpacking->stats->len, stats_cpu + 1u));
		g_array_index(unpacking->stats, struct cpu_stats, stats_cpu) =
			cpu_stats_parse(plain);
	} else {
		return take_format(unpacking, path, text, error);
	}
	return true;
}

static bool take_file(struct unpacking *unpacking, struct tar_file file, GError **error)
{
	g_auto(GStrv) parts = g_strsplit(file.path, "/", 256);
	struct path_end end = { part_of(parts, 0), part_of(parts, 1), part_of(parts, 2),
				part_of(parts, 3) };
	int32_t cpu = g_str_equal(end.folder, "traces") ? numbered_name(end.name, "cpu") : -1;
	if (cpu < 0 && !g_str_equal(end.name, "ebpf_trace"))
		return take_text(unpacking, file.path, end, error);
	struct byte_stream *stream = tar_walk_stream(unpacking->walk, error);
	if (stream && cpu >= 0) {
		capture_set_pages(unpacking->capture, cpu, stream, file.size);
		unpacking->has_traces = true;
	} else if (stream) {
		byte_stream_free(unpacking->ebpf_text);
		unpacking->ebpf_text = stream;
	}
	return stream;
}

// Without our notes, the counters say only that a CPU lost events: its first or, if it did not
// overwrite, some at any time when its buffer was full, until the collector came by.
static void place_losses(struct unpacking *unpacking)
{
	for (size_t cpu = 0; cpu < unpacking->stats->len; cpu++) {
		struct cpu_stats stats = g_array_index(unpacking->stats, struct cpu_stats, cpu);
		uint64_t lost = stats.overwritten + stats.dropped;
		if (lost && unpacking->overwrite) {
			capture_cpu(unpacking->capture, cpu)->overwritten = lost;
		} else if (lost && !unpacking->notes) {
			capture_cpu(unpacking->capture, cpu)->dropped_somewhere = true;
			capture_add_loss(unpacking->capture, cpu,
					 (struct capture_loss){ UINT64_MAX, lost });
			trace_warn(
				unpacking->trace,
				"the archive does not say when its events were lost, so each pause in which they may have been counts as unknown");
		}
	}
}

// The CPUs whose pages lay beyond the cut have lost all their events.
static void mark_missing_cpus(struct unpacking *unpacking)
{
	for (size_t i = 0; i < json_array_size(unpacking->topology); i++) {
		const json_t *number =
			json_object_get(json_array_get(unpacking->topology, i), "cpu");
		struct capture_cpu *cpu =
			capture_cpu(unpacking->capture, json_integer_value(number));
		if (!cpu->pages)
			cpu->size = 1;
	}
}

static bool decode(struct unpacking *unpacking, struct emitter *out, GError **error)
{
	// First, since a later layout may keep its events elsewhere.
	if (unpacking->notes && !archive_notes_apply(unpacking->notes, unpacking->capture, error))
		return false;
	bool cut = tar_walk_is_cut(unpacking->walk);
	json_t *notes = trace_notes(out->trace);
	if (json_array_size(unpacking->topology))
		json_object_set(notes, "topology", unpacking->topology);
	if (cut)
		trace_warn(out->trace, "the file is cut short; it was read up to the cut");
	if (unpacking->ebpf_text && !unpacking->has_traces)
		return ebpf_text_decode(unpacking->ebpf_text, out, error);
	const char *missing = !unpacking->has_traces		 ? "traces/cpuN or ebpf_trace" :
			      !unpacking->capture->layout.size	 ? "formats/header_page" :
			      !unpacking->capture->formats.by_id ? "event formats" :
								   NULL;
	if (missing)
		return fail_with(
			error, ERROR_DAMAGED,
			cut ? "the archive is cut short before its %s; copy it again" :
			      "this tar archive has no %s, so it is not a SchedViz recording",
			missing);
	json_t *kept = json_object_get(unpacking->notes, "notes");
	if (json_is_object(kept))
		json_object_update(notes, kept);
	place_losses(unpacking);
	if (cut)
		mark_missing_cpus(unpacking);
	return capture_decode(unpacking->capture, out, error);
}

static bool take_files(struct unpacking *unpacking, GError **error)
{
	for (;;) {
		struct tar_file file;
		if (!tar_walk_next(unpacking->walk, &file, error))
			return false;
		if (!file.path)
			return true;
		if (!take_file(unpacking, file, error)) {
			g_prefix_error(error, "%s: ", file.path);
			return false;
		}
	}
}

static bool read_archive(struct input *input, struct emitter *out, GError **error)
{
	g_autoptr(tar_walk_t) walk = tar_walk_new(input_file(input));
	g_autoptr(capture_t) capture = capture_new();
	g_autoptr(json_t) topology = json_array();
	g_autoptr(GArray) stats = g_array_new(false, true, sizeof(struct cpu_stats));
	struct unpacking unpacking = { .walk = walk,
				       .trace = out->trace,
				       .capture = capture,
				       .topology = topology,
				       .stats = stats,
				       .overwrite = true };
	bool done = take_files(&unpacking, error) && decode(&unpacking, out, error);
	json_decref(unpacking.notes);
	byte_stream_free(unpacking.ebpf_text);
	return done;
}

const struct reader archive_reader = {
	.name = "SchedViz archive",
	.sniff = tar_has_magic,
	.read = read_archive,
};
