#include "sample/sample_decode.h"

#include "base/clock.h"
#include "base/units.h"
#include "sample/sample_tables.h"

struct decoder {
	const struct decode_job *job;
	const struct snapshot *snapshot;
	struct sample_tables *tables;
	struct address_names *perf_map;
	json_t *facts;
	uint64_t period_ns;
	GArray *decoded_to_ns; // For each thread of the trace.
	uint64_t samples, lost, losses, truncated;

	// Within a block.
	uint32_t thread;
	size_t depth;
	uint64_t frames[LAYOUT_MOST_FRAMES];
	uint32_t stacks[LAYOUT_MOST_FRAMES]; // The trace's, for the first `known` frames.
	size_t known;
};

static void read_stack(struct decoder *decoder, struct cursor *block)
{
	uint64_t kept = cursor_uleb(block), added = cursor_uleb(block);
	if (kept > decoder->depth || added > LAYOUT_MOST_FRAMES - kept || !(kept + added)) {
		block->overrun = true;
		return;
	}
	decoder->known = MIN(decoder->known, kept);
	for (decoder->depth = kept; decoder->depth < kept + added; decoder->depth++)
		decoder->frames[decoder->depth] = cursor_uleb(block);
}

static uint32_t current_stack(struct decoder *decoder)
{
	for (size_t i = decoder->known; i < decoder->depth; i++, decoder->known++) {
		decoder->stacks[i] = sample_tables_push(
			decoder->tables, i ? decoder->stacks[i - 1] : NO_STACK, decoder->frames[i]);
		if (decoder->stacks[i] == NO_STACK)
			return NO_STACK;
	}
	return decoder->stacks[decoder->depth - 1];
}

static void emit_loss(struct decoder *decoder, uint64_t time_ns, uint64_t count)
{
	count = MIN(count, UINT32_MAX);
	decoder->lost += count;
	decoder->losses++;
	emit(decoder->job->out, (struct event){ .kind = EVENT_GAP,
						.time_ns = time_ns - decoder->job->origin_ns,
						.thread = decoder->thread,
						.id = GAP_LOST_SAMPLES,
						.cpu = NO_CPU,
						.lost = count });
}

// Several samples from one look are spread over the time since `after_ns` that they stand for.
static bool emit_samples(struct decoder *decoder, uint64_t after_ns, uint64_t time_ns,
			 uint64_t count, unsigned flags)
{
	uint32_t stack = current_stack(decoder);
	if (stack == NO_STACK || !count || count > LAYOUT_MOST_REPEATS)
		return false;
	decoder->samples += count;
	decoder->truncated +=
		sample_tables_is_mark(decoder->tables, decoder->frames[0]) ? count : 0;
	uint64_t step_ns = MIN(decoder->period_ns, (time_ns - after_ns) / count);
	while (count--)
		emit(decoder->job->out,
		     (struct event){ .kind = EVENT_SAMPLE,
				     .time_ns = time_ns - count * step_ns - decoder->job->origin_ns,
				     .thread = decoder->thread,
				     .id = stack,
				     .flags = (flags & ENTRY_OFF_CPU ? EVENT_OFF_CPU : 0) |
					      (count ? EVENT_ESTIMATED : 0),
				     .cpu = NO_CPU,
				     .weight_ns = decoder->period_ns });
	return true;
}

static uint32_t read_thread(struct decoder *decoder, struct cursor *record, bool named)
{
	int32_t pid = (int32_t)cursor_uleb(record), tid = (int32_t)cursor_uleb(record);
	const char *name = named ? cursor_string(record) : "";
	return trace_add_thread(decoder->job->out->trace, pid, tid, *name ? name : NULL);
}

static void decode_block(struct decoder *decoder, struct cursor *block)
{
	const struct snapshot *snapshot = decoder->snapshot;
	decoder->thread = read_thread(decoder, block, false);
	decoder->depth = decoder->known = 0;
	if (decoder->thread >= decoder->decoded_to_ns->len)
		g_array_set_size(decoder->decoded_to_ns, decoder->thread + 1);
	uint64_t *decoded_to_ns = &g_array_index(decoder->decoded_to_ns, uint64_t, decoder->thread);
	for (uint64_t time_ns = 0; cursor_left(block);) {
		time_ns += cursor_uleb(block);
		uint64_t flags = cursor_uleb(block), count = cursor_uleb(block);
		if (!(flags & ENTRY_LOST))
			read_stack(decoder, block);
		uint64_t after_ns = MAX(*decoded_to_ns, snapshot->from_ns);
		if (block->overrun || time_ns <= after_ns || time_ns > snapshot->to_ns)
			continue;
		if (flags & ENTRY_LOST)
			emit_loss(decoder, time_ns, count);
		else
			block->overrun = !emit_samples(decoder, after_ns, time_ns, count, flags);
		*decoded_to_ns = time_ns;
	}
}

static void read_facts(struct decoder *decoder, struct cursor *record)
{
	json_decref(decoder->facts);
	decoder->facts = json_loads(cursor_string(record), 0, NULL);
	decoder->period_ns = json_integer_value(json_object_get(decoder->facts, "period_ns"));
	record->overrun |= !decoder->period_ns || decoder->period_ns > 3600 * NS_PER_S;
}

// Tags from a later release are passed over.
static void read_table_record(struct decoder *decoder, uint8_t tag, struct cursor *record)
{
	if (tag == TAG_THREAD)
		read_thread(decoder, record, true);
	else if (tag == TAG_PLACE || tag == TAG_FUNCTION || tag == TAG_FRAME)
		sample_tables_add(decoder->tables, tag, record);
	else if (tag == TAG_FACTS)
		read_facts(decoder, record);
	else if (tag == TAG_WARNING)
		trace_warn(decoder->job->out->trace, "%s", cursor_string(record));
}

// The tables come last in the file, so it is read once for them and once for the blocks.
static bool read_records(struct decoder *decoder, struct cursor file, bool blocks, GError **error)
{
	while (cursor_left(&file) && !decoder->job->out->error) {
		size_t offset = file.at;
		uint8_t tag = cursor_u8(&file);
		struct cursor record = cursor_slice(&file, cursor_u32(&file));
		if (!blocks)
			read_table_record(decoder, tag, &record);
		else if (tag == TAG_BLOCK)
			decode_block(decoder, &record);
		if (record.overrun)
			return fail_with(error, ERROR_DAMAGED,
					 "%s is damaged or cut short at byte %zu; record again",
					 file.what, offset);
	}
	return true;
}

static bool decode_snapshot(struct decoder *decoder, GError **error)
{
	const char *directory = decoder->snapshot->directory;
	g_autofree char *path = g_build_filename(directory, LAYOUT_FILE, NULL);
	if (!g_file_test(path, G_FILE_TEST_EXISTS))
		return true;
	g_autoptr(GMappedFile) mapped = g_mapped_file_new(path, false, error);
	if (!mapped)
		return false;
	struct cursor file = cursor_over(g_mapped_file_get_contents(mapped),
					 g_mapped_file_get_length(mapped), path);
	const void *magic = cursor_bytes(&file, strlen(LAYOUT_MAGIC));
	uint32_t version = cursor_u32(&file);
	if (file.overrun || memcmp(magic, LAYOUT_MAGIC, strlen(LAYOUT_MAGIC)) != 0)
		return fail_with(error, ERROR_DAMAGED, "%s holds no samples; record again", path);
	if (version > LAYOUT_VERSION)
		return fail_with(error, ERROR_UNSUPPORTED,
				 "%s is from a later release (layout %u); decode it with that one",
				 path, version);
	g_autoptr(sample_tables_t) tables =
		sample_tables_new(decoder->job, directory, decoder->perf_map);
	decoder->tables = tables;
	return read_records(decoder, file, false, error) &&
	       read_records(decoder, file, true, error);
}

G_GNUC_PRINTF(2, 3)
static void add_summary(struct trace *trace, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *line = g_strdup_vprintf(format, args);
	va_end(args);
	json_t *notes = trace_notes(trace);
	if (!json_is_array(json_object_get(notes, "summary")))
		json_object_set_new(notes, "summary", json_array());
	json_array_append_new(json_object_get(notes, "summary"), text_json(line));
}

static void add_notes(const struct decoder *decoder)
{
	struct trace *trace = decoder->job->out->trace;
	json_t *facts = decoder->facts;
	json_object_set_new(facts, "samples", json_integer((json_int_t)decoder->samples));
	json_object_set_new(facts, "lost", json_integer((json_int_t)decoder->lost));
	json_object_set_new(facts, "truncated", json_integer((json_int_t)decoder->truncated));
	json_object_set(trace_notes(trace), "sampling", facts);

	const char *sampler = json_string_value(json_object_get(facts, "sampler"));
	const char *time = json_is_true(json_object_get(facts, "wall")) ? "wall" : "CPU";
	struct short_text period = duration_text(decoder->period_ns);
	if (decoder->samples)
		add_summary(trace, "%s sample%s by %s, one for each %s of %s time.",
			    count_text(decoder->samples).text, decoder->samples == 1 ? "" : "s",
			    sampler ? sampler : "?", period.text, time);
	else
		trace_warn(
			trace,
			"no samples: the program was too short, or too idle, for one in each %s of %s time; sample more often, or see its waits with `profile --wall`",
			period.text, time);
	if (decoder->samples && !json_is_true(json_object_get(facts, "counts_kernel")))
		add_summary(trace,
			    "Time in the kernel is left out, as this user may not sample it.");
	if (decoder->truncated && decoder->truncated * 100 >= decoder->samples)
		add_summary(trace, "%s stacks lack their outer frames, and start at [truncated].",
			    count_text(decoder->truncated).text);
	if (decoder->lost && json_is_false(json_object_get(facts, "fell_behind")))
		add_summary(trace, "The kernel dropped %s sample%s.",
			    count_text(decoder->lost).text, decoder->lost == 1 ? "" : "s");
	else if (decoder->lost)
		trace_warn(
			trace,
			"%s samples were lost, as rearview fell behind; sample less often, or raise `ulimit -l`",
			count_text(decoder->lost).text);
	else if (decoder->losses)
		trace_warn(
			trace,
			"samples were lost, as the kernel paused sampling %s times; sample less often",
			count_text(decoder->losses).text);
}

static bool load_perf_map(struct decoder *decoder, GError **error)
{
	const char *path = json_string_value(json_object_get(decoder->job->extra, "perf-map-file"));
	if (!path)
		return true;
	decoder->perf_map = perf_map_load(path, error);
	g_autofree char *warning =
		decoder->perf_map ? perf_map_complaint(decoder->perf_map, path) : NULL;
	if (warning)
		trace_warn(decoder->job->out->trace, "%s", warning);
	return decoder->perf_map;
}

bool sample_decode(const struct decode_job *job, GError **error)
{
	g_autofree struct decoder *decoder = g_new0(struct decoder, 1);
	g_autoptr(GArray) decoded_to_ns = g_array_new(false, true, sizeof(uint64_t));
	decoder->job = job;
	decoder->decoded_to_ns = decoded_to_ns;
	bool good = load_perf_map(decoder, error);
	for (size_t i = 0; good && i < job->snapshot_count; i++) {
		decoder->snapshot = &job->snapshots[i];
		good = decode_snapshot(decoder, error);
	}
	if (good && decoder->facts)
		add_notes(decoder);
	json_decref(decoder->facts);
	address_names_free(decoder->perf_map);
	return good && emitter_flush(job->out, error);
}
