// Each CPU's walk is one record ahead, and a heap picks the earliest. So when a record has been
// emitted, its CPU's next is at hand, and a loss between the two goes out at once, in order.
#include "base/clock.h"
#include "base/units.h"
#include "sched/capture.h"
#include "sched/page_walk.h"
#include "sched/read_ahead.h"
#include "sched/translator.h"
#include "sched/usual_records.h"

#define NEVER UINT64_MAX
// The clocks of two CPUs may differ by this much without a remark.
#define TOLERATED_STEP_NS (10 * NS_PER_US)
// A full buffer drops events until the collector comes by, which SchedViz's does every 100 ms. To
// doubt every shorter pause between two pages too would leave no long wait known.
#define SHORTEST_DROP_NS (50 * NS_PER_US)

enum {
	MOST_READING_THREADS = 16 // Each has 2.5M of pages.
};

struct lane {
	struct byte_stream *pages;
	struct page_walk walk;
	uint64_t next_loss; // The time of `source->losses[loss_index]`.
	size_t loss_index;
	uint64_t counted; // Overwritten events that gaps have reported.
	const struct capture_cpu *source;
	uint16_t cpu;
	bool lost_to_end;
};

struct decoding {
	const struct capture *capture;
	struct emitter *out;
	struct translator *translator;
	struct usual_records usual;
	unsigned threads_left;
	struct lane *lanes, **heap;
	size_t lane_count, heap_size;
	uint64_t origin, now_ns;
	uint64_t chore_ns; // When a gap is due next.
	size_t gap_index;
	uint64_t renew_ns; // Where the gaps of lanes that are `lost_to_end` reach.
	uint64_t unreadable, steps_back;
};

static inline uint64_t trace_time(const struct decoding *decoding, uint64_t time)
{
	const struct capture *capture = decoding->capture;
	time = time > decoding->origin ? time - decoding->origin : 0;
	if (G_UNLIKELY(capture->tick_multiplier))
		time = (unsigned __int128)time * capture->tick_multiplier >> capture->tick_shift;
	return MIN(time, INT64_MAX);
}

static void emit_loss(struct decoding *decoding, const struct lane *lane, uint64_t to_ns,
		      uint64_t lost, uint8_t flags)
{
	emit(decoding->out, (struct event){ .time_ns = decoding->now_ns,
					    .kind = EVENT_GAP,
					    .id = GAP_LOST_SCHED,
					    .thread = NO_THREAD,
					    .flags = flags,
					    .cpu = lane->cpu,
					    .lost = MIN(lost, UINT32_MAX),
					    .duration_ns = to_ns - MIN(to_ns, decoding->now_ns) });
}

// Reports the losses before the lane's current record, or before the end if it has none.
static G_GNUC_NO_INLINE void report_losses(struct decoding *decoding, struct lane *lane)
{
	struct page_walk *walk = &lane->walk;
	uint64_t until = walk->record ? walk->page.time : NEVER;
	bool any = walk->follows_loss || (!walk->record && walk->bytes < lane->source->size);
	uint64_t lost = walk->lost;
	lane->counted += walk->lost;
	walk->follows_loss = false;
	walk->lost = 0;
	const GArray *losses = lane->source->losses;
	for (lane->next_loss = NEVER; losses && lane->loss_index < losses->len;
	     lane->loss_index++) {
		struct capture_loss loss =
			g_array_index(losses, struct capture_loss, lane->loss_index);
		if (walk->record && loss.time >= until) {
			lane->next_loss = loss.time;
			break;
		}
		any = true;
		lost += loss.lost;
	}
	if (!any || (decoding->capture->from_whole && until <= decoding->origin))
		return;
	if (walk->record || decoding->capture->end) {
		until = walk->record ? until : decoding->capture->end;
		emit_loss(decoding, lane, trace_time(decoding, until), lost, 0);
		return;
	}
	// Nothing says where the trace ends, so the gap is renewed as long as events come.
	if (decoding->renew_ns == NEVER)
		decoding->renew_ns = decoding->now_ns;
	decoding->chore_ns = 0;
	lane->lost_to_end = true;
	emit_loss(decoding, lane, decoding->renew_ns, lost, 0);
}

// Emits the gaps that begin before `time_ns`.
static G_GNUC_NO_INLINE void do_chores(struct decoding *decoding, uint64_t time_ns)
{
	const GArray *gaps = decoding->capture->gaps;
	decoding->chore_ns = NEVER;
	for (; decoding->gap_index < gaps->len; decoding->gap_index++) {
		struct event gap = g_array_index(gaps, struct event, decoding->gap_index);
		if (gap.time_ns >= time_ns) {
			decoding->chore_ns = gap.time_ns;
			break;
		}
		gap.time_ns = decoding->now_ns = MAX(decoding->now_ns, gap.time_ns);
		emit(decoding->out, gap);
	}
	if (decoding->renew_ns < time_ns && time_ns != NEVER) {
		decoding->now_ns = MAX(decoding->now_ns, decoding->renew_ns);
		decoding->renew_ns = time_ns + time_ns / 256 + NS_PER_MS;
		for (size_t i = 0; i < decoding->lane_count; i++)
			if (decoding->lanes[i].lost_to_end)
				emit_loss(decoding, &decoding->lanes[i], decoding->renew_ns, 0,
					  EVENT_INFERRED);
	}
	decoding->chore_ns = MIN(decoding->chore_ns, decoding->renew_ns);
}

static G_GNUC_NO_INLINE void emit_any_record(struct decoding *decoding, const struct lane *lane)
{
	const struct page_walk *walk = &lane->walk;
	uint64_t time_ns = trace_time(decoding, walk->page.time);
	if (time_ns > decoding->chore_ns)
		do_chores(decoding, time_ns);
	decoding->steps_back += time_ns + TOLERATED_STEP_NS < decoding->now_ns;
	time_ns = decoding->now_ns = MAX(decoding->now_ns, time_ns);

	const struct known_event *known =
		format_set_find(&decoding->capture->formats, walk->record, walk->record_size);
	if (!known || walk->record_size < known->layout.least_size) {
		decoding->unreadable++;
		return;
	}
	enum record_kind kind = known->layout.kind;
	if (kind == RECORD_OTHER || kind == RECORD_WAKING)
		translator_take_other(decoding->translator, time_ns, lane->cpu, known, walk->record,
				      walk->record_size);
	if (kind == RECORD_OTHER)
		return;
	struct sched_record record =
		sched_record_parse(&known->layout, walk->record, walk->record_size, false);
	translator_take(decoding->translator, time_ns, lane->cpu, &record);
}

// Emits the lane's next records if they are ordinary ones before `limit`, and returns whether there
// was any.
static inline bool emit_usual_records(struct decoding *decoding, struct lane *lane, uint64_t limit)
{
	uint64_t origin = decoding->origin, time = lane->walk.page.time;
	limit = MIN(limit, origin + MIN(decoding->chore_ns, INT64_MAX));
	return time >= origin + decoding->now_ns && time < limit &&
	       usual_records_emit(&decoding->usual, decoding->translator, &lane->walk, lane->cpu,
				  origin, limit, &decoding->now_ns);
}

static inline bool is_before(const struct lane *a, const struct lane *b)
{
	return a->walk.page.time < b->walk.page.time ||
	       (a->walk.page.time == b->walk.page.time && a < b);
}

static inline void sift_down(struct decoding *decoding, size_t at)
{
	struct lane **heap = decoding->heap, *lane = heap[at];
	for (size_t child; (child = 2 * at + 1) < decoding->heap_size; at = child) {
		child += child + 1 < decoding->heap_size && is_before(heap[child + 1], heap[child]);
		if (is_before(lane, heap[child]))
			break;
		heap[at] = heap[child];
	}
	heap[at] = lane;
}

static bool open_lanes(struct decoding *decoding, GError **error)
{
	const struct capture *capture = decoding->capture;
	uint64_t first = NEVER, whole = 0;
	for (size_t cpu = 0; cpu < capture->cpus->len; cpu++) {
		struct lane *lane = &decoding->lanes[decoding->lane_count++];
		lane->cpu = cpu;
		lane->source = &g_array_index(capture->cpus, struct capture_cpu, cpu);
		if (lane->source->pages)
			lane->pages = read_ahead_new(lane->source->pages, &decoding->threads_left);
		page_walk_init(&lane->walk, &capture->layout, lane->pages);
		lane->walk.big_endian = capture->big_endian ? &capture->formats : NULL;
		if (!page_walk_next(&lane->walk, error))
			return false;
		lane->walk.follows_loss |= lane->source->overwritten > 0;
		if (lane->walk.record)
			first = MIN(first, lane->walk.page.time);
		if (lane->walk.record && lane->walk.follows_loss)
			whole = MAX(whole, lane->walk.page.time);
	}
	decoding->origin = capture->end ? MIN(capture->start, first) : first;
	if (capture->from_whole)
		decoding->origin = MAX(decoding->origin, whole);
	do_chores(decoding, 1);
	for (size_t i = 0; i < decoding->lane_count; i++) {
		struct lane *lane = &decoding->lanes[i];
		report_losses(decoding, lane);
		while (lane->walk.record && lane->walk.page.time < decoding->origin)
			if (!page_walk_next(&lane->walk, error))
				return false;
		if (lane->walk.record)
			decoding->heap[decoding->heap_size++] = lane;
	}
	for (size_t i = decoding->heap_size; i > 0; i--)
		sift_down(decoding, i - 1);
	return true;
}

static inline bool turn_page(struct decoding *decoding, struct lane *lane, GError **error)
{
	if (!page_walk_turn(&lane->walk, error))
		return false;
	if (G_LIKELY(!lane->source->dropped_somewhere) || !lane->walk.record)
		return true;
	uint64_t next_ns = trace_time(decoding, lane->walk.page.time);
	if (next_ns >= decoding->now_ns + SHORTEST_DROP_NS)
		emit_loss(decoding, lane, next_ns, 0, EVENT_INFERRED);
	return true;
}

__attribute__((flatten)) static bool merge_lanes(struct decoding *decoding, GError **error)
{
	while (decoding->heap_size && !decoding->out->error) {
		struct lane *lane = decoding->heap[0];
		struct page_walk *walk = &lane->walk;
		uint64_t limit = decoding->capture->tick_multiplier ? 0 : lane->next_loss;
		for (size_t child = 1; child < MIN(decoding->heap_size, 3); child++)
			limit = MIN(limit, decoding->heap[child]->walk.page.time);
		if (!emit_usual_records(decoding, lane, limit)) {
			emit_any_record(decoding, lane);
			walk->record = ftrace_page_next(&walk->page, &walk->record_size);
		}
		if (!walk->record && !turn_page(decoding, lane, error))
			return false;
		if (G_UNLIKELY(walk->follows_loss || walk->page.time > lane->next_loss ||
			       !walk->record)) {
			report_losses(decoding, lane);
			if (!walk->record)
				decoding->heap[0] = decoding->heap[--decoding->heap_size];
		}
		sift_down(decoding, 0);
	}
	do_chores(decoding, NEVER);
	return true;
}

static void sum_up(struct decoding *decoding)
{
	const struct capture *capture = decoding->capture;
	struct trace *trace = decoding->out->trace;
	uint64_t damaged = 0;
	decoding->now_ns = MAX(decoding->now_ns, trace_time(decoding, capture->end));
	for (size_t i = 0; i < decoding->lane_count; i++) {
		const struct lane *lane = &decoding->lanes[i];
		damaged += lane->walk.damaged_pages;
		// The pages' counts can fall short of the kernel's own.
		if (lane->source->overwritten > lane->counted && !capture->from_whole)
			emit_loss(decoding, lane, 0, lane->source->overwritten - lane->counted, 0);
		if (lane->walk.bytes < lane->source->size)
			trace_warn(trace, "the file is cut short; it was read up to the cut");
	}
	if (damaged)
		trace_warn(trace, "damaged pages: %s; the rest of each counts as lost",
			   count_text(damaged).text);
	if (decoding->unreadable)
		trace_warn(trace, "events left out, as the file has no format that fits them: %s",
			   count_text(decoding->unreadable).text);
	if (decoding->steps_back)
		trace_warn(
			trace,
			"events at which the clock ran backwards, and which got the time of the one before: %s; record with the clock mono_raw",
			count_text(decoding->steps_back).text);

	json_t *notes = trace_notes(trace);
	json_object_set_new(notes, "source", json_string("sched"));
	json_object_set_new(notes, "states", json_string(capture->partial ? "perf" : "ftrace"));
	json_object_set_new(notes, "duration_ns", json_integer(decoding->now_ns));
	if (capture->start_date_ns) {
		uint64_t date_ns = capture->start_date_ns + (decoding->origin - capture->start);
		g_autoptr(GDateTime) second = g_date_time_new_from_unix_utc(date_ns / NS_PER_S);
		g_autoptr(GDateTime) date = g_date_time_add(second, date_ns % NS_PER_S / NS_PER_US);
		g_autofree char *text = g_date_time_format_iso8601(date);
		json_object_set_new(notes, "date", json_string(text));
	}
}

bool capture_decode(struct capture *capture, struct emitter *out, GError **error)
{
	g_autoptr(translator_t) translator = translator_new(out, capture->pids);
	translator->switch_flags = capture->partial ? EVENT_PARTIAL : 0;
	g_autofree struct lane *lanes = g_new0(struct lane, capture->cpus->len);
	g_autofree struct lane **heap = g_new(struct lane *, capture->cpus->len);
	struct decoding decoding = { .capture = capture,
				     .out = out,
				     .translator = translator,
				     .usual = usual_records_of(&capture->formats),
				     .threads_left =
					     g_get_num_processors() > 1 ? MOST_READING_THREADS : 0,
				     .lanes = lanes,
				     .heap = heap,
				     .renew_ns = NEVER };
	bool done = open_lanes(&decoding, error) && merge_lanes(&decoding, error);
	if (done)
		sum_up(&decoding);
	for (size_t i = 0; i < decoding.lane_count; i++) {
		page_walk_clear(&lanes[i].walk);
		byte_stream_free(lanes[i].pages);
	}
	return done;
}
