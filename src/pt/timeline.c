#include "pt/timeline.h"

#include <unistd.h>

#include "base/io.h"
#include "base/pages.h"
#include "pt/place.h"

enum {
	PAGE_STEPS = 16384,
	SLAB_BYTES = 8 << 20,
	MAX_BATCH = 1 << 20, // More steps than this with no reading of the clock share one time.
};

struct page {
	struct timeline_step *steps; // NULL if they are in the spool's file.
	uint64_t offset;
	size_t count;
};

void step_spool_init(struct step_spool *spool, size_t memory)
{
	*spool = (struct step_spool){ memory,
				      g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref),
				      .fd = -1 };
}

void step_spool_clear(struct step_spool *spool)
{
	g_ptr_array_unref(spool->slabs);
	fd_close(&spool->fd);
	g_clear_error(&spool->error);
}

// Returns the copy, or NULL if there is no memory left for it.
static void *spool_keep(struct step_spool *spool, const void *data, size_t size)
{
	if (size > spool->unused_bytes) {
		if (size > spool->memory_left)
			return NULL;
		size_t bytes = MIN(MAX(size, SLAB_BYTES), spool->memory_left);
		spool->memory_left -= bytes;
		spool->unused = pages_new(bytes);
		spool->unused_bytes = bytes;
		g_ptr_array_add(spool->slabs, pages_to_bytes(spool->unused, bytes, bytes));
	}
	void *copy = memcpy(spool->unused, data, size);
	spool->unused += size;
	spool->unused_bytes -= size;
	return copy;
}

void timeline_init(struct timeline *timeline, struct step_spool *spool)
{
	*timeline = (struct timeline){
		.spool = spool,
		.pages = g_array_new(false, false, sizeof(struct page)),
		.roots = g_array_new(false, false, sizeof(struct root)),
	};
}

void timeline_clear(struct timeline *timeline)
{
	g_array_unref(timeline->pages);
	g_array_unref(timeline->roots);
	g_free(timeline->steps);
}

static bool spool_write(struct step_spool *spool, const void *data, size_t size, GError **error)
{
	if (spool->fd < 0)
		spool->fd = scratch_file(error);
	if (spool->fd < 0)
		return false;
	spool->file_size += size;
	return fd_write(spool->fd, data, size, "a temporary file (set TMPDIR to move it)", error);
}

__attribute__((noinline)) static void put_aside(struct timeline *timeline)
{
	struct step_spool *spool = timeline->spool;
	struct page page = { .offset = spool->file_size, .count = timeline->count };
	size_t size = page.count * sizeof(struct timeline_step);
	page.steps = spool_keep(spool, timeline->steps, size);
	if (!page.steps && !spool->error)
		spool_write(spool, timeline->steps, size, &spool->error);
	g_array_append_val(timeline->pages, page);
	timeline->count = timeline->batch = 0;
}

void timeline_settle(struct timeline *timeline, uint64_t time_ns)
{
	uint64_t now_ns = timeline->now_ns;
	uint64_t window_ns = MIN(MIN(time_ns - now_ns, timeline->window_ns), UINT32_MAX);
	uint64_t share = (window_ns << 10) / (timeline->moments + 1); // In 1/1024 ns.
	for (size_t i = timeline->batch, count = timeline->count; i < count; i++) {
		struct timeline_step *step = &timeline->steps[i];
		step->flags |= step->time_ns ? EVENT_ESTIMATED : 0;
		step->time_ns = now_ns + (step->time_ns * share >> 10);
	}
	timeline->now_ns = time_ns;
	timeline->moments = 0;
	timeline->batch = timeline->count;
	// A page closes early, so that the next batch seldom has to grow it.
	if (timeline->count >= PAGE_STEPS - 256)
		put_aside(timeline);
}

void timeline_grow(struct timeline *timeline)
{
	if (timeline->count >= MAX_BATCH) {
		timeline_settle(timeline, timeline->now_ns);
		timeline->moment = UINT32_MAX;
		return;
	}
	timeline->capacity = MAX(2 * timeline->capacity, 64);
	timeline->steps = g_renew(struct timeline_step, timeline->steps, timeline->capacity);
}

uint32_t timeline_add_birth(struct timeline *timeline)
{
	timeline_add_root(timeline, NO_CALLEE, 0);
	timeline_add(timeline, STEP_BIRTH, timeline->roots->len, 0);
	return timeline->roots->len;
}

void timeline_add_root(struct timeline *timeline, uint32_t callee, uint8_t flags)
{
	struct root root = { callee, flags };
	g_array_append_val(timeline->roots, root);
}

struct replay {
	const GArray *roots;
	const uint32_t *functions;
	uint32_t thread;
	struct clock_scale scale;
	struct emitter *out;
	struct event gap; // Waits for its end, if `in_gap`.
	bool in_gap;
};

static void end_gap(struct replay *replay, uint64_t time_ns)
{
	if (!replay->in_gap)
		return;
	replay->in_gap = false;
	replay->gap.duration_ns = time_ns - replay->gap.time_ns;
	emit(replay->out, replay->gap);
}

static void emit_roots(struct replay *replay, const struct timeline_step *birth, struct event event)
{
	const struct root *roots = (const struct root *)replay->roots->data;
	size_t end = birth->id;
	while (end < replay->roots->len && roots[end].callee != NO_CALLEE)
		end++;
	event.kind = EVENT_BEGIN;
	while (end-- > birth->id) {
		event.id = replay->functions[roots[end].callee];
		event.flags = roots[end].flags | birth->flags;
		emit(replay->out, event);
	}
}

static void emit_rare(struct replay *replay, const struct timeline_step *step, uint64_t time_ns)
{
	struct event event = { .time_ns = time_ns, .thread = replay->thread, .id = step->id };
	if (step->kind == STEP_BIRTH) {
		end_gap(replay, event.time_ns);
		emit_roots(replay, step, event);
		return;
	}
	event.cpu = NO_CPU;
	if (step->kind != STEP_FREQUENCY) {
		replay->in_gap = true;
		replay->gap = event;
		replay->gap.kind = EVENT_GAP;
		replay->gap.id = step->kind == STEP_LOSS ? GAP_LOST_CALLS : GAP_DECODE_ERROR;
		event.kind = EVENT_INSTANT;
	} else {
		event.kind = EVENT_COUNTER;
		event.id = trace_add_name(replay->out->trace, "CPU frequency (MHz)");
		event.value = step->id;
	}
	emit(replay->out, event);
}

static void emit_steps(struct replay *replay, const struct timeline_step *steps, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		const struct timeline_step *step = &steps[i];
		uint64_t time_ns = trace_time_of(&replay->scale, step->time_ns);
		if (G_UNLIKELY(step->kind > STEP_END)) {
			emit_rare(replay, step, time_ns);
			continue;
		}
		struct emitter *out = replay->out;
		out->events[out->count++] = (struct event){
			.time_ns = time_ns,
			.thread = replay->thread,
			.id = replay->functions[step->id],
			.kind = step->kind,
			.flags = step->flags,
		};
		if (out->count == EMITTER_BATCH)
			emitter_flush(out, NULL);
	}
}

bool timeline_emit(struct timeline *timeline, uint32_t thread, const uint32_t *functions,
		   const struct clock_scale *scale, struct emitter *out, GError **error)
{
	timeline_settle(timeline, timeline->now_ns);
	if (timeline->spool->error) {
		g_propagate_error(error, g_error_copy(timeline->spool->error));
		return false;
	}
	struct replay replay = { timeline->roots, functions, thread, *scale, out, .in_gap = false };
	for (size_t i = 0; i < timeline->pages->len && !out->error; i++) {
		const struct page *page = &g_array_index(timeline->pages, struct page, i);
		g_autofree struct timeline_step *read_back = NULL;
		if (!page->steps) {
			ssize_t size = page->count * sizeof(struct timeline_step);
			read_back = g_malloc(size);
			if (pread(timeline->spool->fd, read_back, size, page->offset) != size)
				return fail_errno(error, "cannot read a temporary file");
		}
		emit_steps(&replay, page->steps ?: read_back, page->count);
	}
	emit_steps(&replay, timeline->steps, timeline->count);
	end_gap(&replay, replay.gap.time_ns);
	return true;
}
