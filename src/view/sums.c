// The routes that play a range back into an analysis or a writer.
#include <sys/mman.h>

#include "analysis/excerpt.h"
#include "analysis/function_stats.h"
#include "analysis/sched_report.h"
#include "base/io.h"
#include "base/units.h"
#include "formats/output.h"
#include "trace/call_tree.h"
#include "view/handlers.h"

bool answer_functions(struct view_request *request, struct reply *reply, GError **error)
{
	struct playback playback = request_playback(request);
	g_autoptr(function_stats_t) stats = function_stats_new(request->chart->trace);
	playback.counter = function_stats_counter(stats);
	if (!query_check(request->query, error) ||
	    !playback_run_cut(&playback, function_stats_sink(stats), error))
		return false;
	*reply = reply_json(function_stats_rows(stats));
	return true;
}

static json_t *flame_json(const struct call_tree *tree)
{
	uint64_t least_ns = call_tree_least_drawn_ns(tree);
	g_autofree uint32_t *positions = g_new0(uint32_t, call_tree_size(tree));
	json_t *frames = json_array();
	for (uint32_t id = ROOT_NODE; id < call_tree_size(tree); id++) {
		const struct call_node *node = &call_tree_nodes(tree)[id];
		bool root = id == ROOT_NODE;
		if (!root && node->total_ns < least_ns)
			continue;
		positions[id] = json_array_size(frames);
		json_array_append_new(
			frames,
			json_pack("{so so sI sI sI}", "parent",
				  root ? json_null() : json_integer(positions[node->parent]),
				  "function", root ? json_null() : json_integer(node->function),
				  "calls", (json_int_t)node->calls, "total_ns",
				  (json_int_t)node->total_ns, "self_ns",
				  (json_int_t)node->self_ns));
	}
	return frames;
}

bool answer_flame(struct view_request *request, struct reply *reply, GError **error)
{
	struct playback playback = request_playback(request);
	g_autoptr(call_tree_t) tree = call_tree_new(request->chart->trace);
	if (!query_check(request->query, error) ||
	    !playback_run_cut(&playback, call_tree_sink(tree), error))
		return false;
	call_tree_finish(tree);
	*reply = reply_json(flame_json(tree));
	return true;
}

bool answer_threads(struct view_request *request, struct reply *reply, GError **error)
{
	struct range range = request_range(request);
	struct sched_report_options options = { range.from_ns, range.to_ns, 0, range.threads,
						range.thread_count };
	if (query_has(request->query, "antagonists"))
		options.antagonists_tid = query_number(request->query, "antagonists", INT32_MAX);
	if (!query_check(request->query, error))
		return false;
	struct playback playback = { request->chart, RANGE_ALL, true,
				     .cancelled = &request->cancelled };
	g_autoptr(sched_report_t) report = sched_report_new(request->chart->trace, &options);
	json_t *json = playback_run(&playback, sched_report_sink(report), error) ?
			       sched_report_finish(report, error) :
			       NULL;
	if (json)
		*reply = reply_json(json);
	return json != NULL;
}

static uint64_t count_calls(const struct chart *chart, const struct range *range)
{
	uint64_t calls = 0;
	for (uint32_t number = 0; number < chart->row_count; number++) {
		struct row_ref at = chart_row(chart, number);
		if (at.row->kind == ROW_CALLS && range_has_thread(range, at.track->key.thread)) {
			struct row_part part = row_part(at.row, range);
			calls += part.end - part.first;
		}
	}
	return calls;
}

static bool write_fxt(const struct playback *playback, int fd, GError **error)
{
	g_autoptr(outfile_t) file = outfile_over(fd, "the trace", COMPRESSION_NONE, error);
	if (!file)
		return false;
	g_autoptr(excerpt_t) excerpt = excerpt_new(playback->chart->trace, &playback->range);
	struct writer *writer =
		writer_type_named("fxt", NULL)->create(excerpt_trace(excerpt), file);
	bool written = playback_run(playback, excerpt_sink(excerpt, &writer->sink), error) &&
		       excerpt_finish(excerpt, error) && writer->finish(writer, error) &&
		       outfile_commit(file, error);
	writer->free(writer);
	return written;
}

// Written from the chart, so the file that was loaded may be gone or of any format.
bool answer_fxt(struct view_request *request, struct reply *reply, GError **error)
{
	struct playback playback = request_playback(request);
	if (!query_check(request->query, error))
		return false;
	uint64_t calls = count_calls(request->chart, &playback.range);
	if (calls > MOST_CALLS_FOR_PERFETTO)
		return fail_with(
			error, ERROR_UNSUPPORTED,
			"This range has %s calls, and Perfetto holds about %s. Zoom in, filter "
			"the threads, or thin it with `rearview export --min-duration`.",
			count_text(calls).text, count_text(MOST_CALLS_FOR_PERFETTO).text);
	g_auto(scoped_fd) fd = memfd_create("trace.fxt", MFD_CLOEXEC);
	if (fd < 0)
		return fail_errno(error, "cannot make room for the trace");
	g_autoptr(GMappedFile) file = write_fxt(&playback, fd, error) ?
					      g_mapped_file_new_from_fd(fd, false, error) :
					      NULL;
	if (file)
		*reply = reply_bytes("application/octet-stream", g_mapped_file_get_bytes(file));
	return file != NULL;
}
