// Segments are grouped into chunks, which workers take in order of their start. Each chunk yields
// runs of one thread's branches. A run can go to the builder once no chunk that is still to come
// starts before it, and as a thread is on one CPU at a time, that keeps its branches in order.
#include "pt/decode.h"

#include "pt/walk.h"
#include "symbols/address_table.h"

enum {
	CHUNK_BYTES = 32 << 10,
	CHUNKS_AHEAD = 4, // For each worker.
};

struct chunk {
	uint64_t time_ns;
	const struct stream *stream;
	size_t first, end; // Of its segments.
	size_t bytes;
	struct branch_list *list;
	bool done;
};

// A run that waits for its turn; or without a list, a break that the packets do not show.
struct waiting {
	uint64_t time_ns;
	uint64_t order;
	struct branch_list *list;
	size_t run;
	int32_t tid;
	enum branch_kind kind;
};

struct decoder {
	const struct pt_job *job;
	struct stack_builder *builder;
	GAsyncQueue *graphs; // Idle struct blocks.
	GPtrArray *spare_lists;
	GSequence *waiting;
	uint64_t order;
	GHashTable *seen; // The tids that have had a branch.
	GMutex lock;
	GCond finished;
};

static void list_free(void *data)
{
	struct branch_list *list = data;
	g_free(list->branches);
	g_array_unref(list->runs);
	g_free(list);
}

static struct branch_list *take_list(struct decoder *decoder)
{
	GPtrArray *spare = decoder->spare_lists;
	struct branch_list *list = spare->len ? g_ptr_array_steal_index(spare, spare->len - 1) :
						g_new0(struct branch_list, 1);
	list->count = 0;
	list->runs = list->runs ?: g_array_new(false, false, sizeof(struct run));
	g_array_set_size(list->runs, 0);
	return list;
}

static GArray *plan_chunks(const struct pt_job *job, uint64_t *total_bytes)
{
	GArray *chunks = g_array_new(false, false, sizeof(struct chunk));
	for (size_t i = 0; i < job->stream_count; i++) {
		const struct stream *stream = job->streams[i];
		const struct segment *segments = (const struct segment *)stream->segments->data;
		for (size_t at = 0; at < stream->segments->len;) {
			struct chunk chunk = { .time_ns = timing_ns(&job->timing, segments[at].tsc),
					       .stream = stream,
					       .first = at };
			do
				chunk.bytes += segments[at++].size;
			while (at < stream->segments->len && chunk.bytes < CHUNK_BYTES &&
			       !segments[at].follows_loss);
			chunk.end = at;
			*total_bytes += chunk.bytes;
			g_array_append_val(chunks, chunk);
		}
	}
	address_table_sort(chunks);
	return chunks;
}

static void decode_chunk(void *data, void *context)
{
	struct chunk *chunk = data;
	struct decoder *decoder = context;
	const struct pt_job *job = decoder->job;
	struct blocks *blocks =
		g_async_queue_try_pop(decoder->graphs) ?: blocks_new(job->history, job->code);
	for (size_t i = chunk->first; i < chunk->end; i++)
		walk_segment(chunk->stream,
			     &g_array_index(chunk->stream->segments, struct segment, i),
			     &job->timing, blocks, chunk->list);
	g_async_queue_push_front(decoder->graphs, blocks);
	g_mutex_lock(&decoder->lock);
	chunk->done = true;
	g_cond_signal(&decoder->finished);
	g_mutex_unlock(&decoder->lock);
}

static int compare_waiting(const void *left, const void *right, void *unused)
{
	const struct waiting *a = left, *b = right;
	if (a->time_ns != b->time_ns)
		return a->time_ns < b->time_ns ? -1 : 1;
	return (a->order > b->order) - (a->order < b->order);
}

static void enqueue(struct decoder *decoder, struct waiting waiting)
{
	waiting.order = decoder->order++;
	g_sequence_insert_sorted(decoder->waiting, g_memdup2(&waiting, sizeof(waiting)),
				 compare_waiting, NULL);
}

// Every thread that ran in the stream between the two times has lost branches.
static void enqueue_loss(struct decoder *decoder, const struct stream *stream, uint64_t from_ns,
			 uint64_t to_ns)
{
	for (uint64_t time_ns = from_ns;;) {
		struct stint stint = { 0, UINT64_MAX, NO_TID };
		if (stream->cpu >= 0)
			stint = pt_history_stint(decoder->job->history, stream->cpu, time_ns);
		enqueue(decoder,
			(struct waiting){
				.time_ns = stream->cpu < 0 ? to_ns : MAX(time_ns, stint.time_ns),
				.tid = stint.tid == NO_TID ? stream->tid : stint.tid,
				.kind = BRANCH_LOST,
			});
		if (stint.end_ns >= to_ns)
			return;
		time_ns = stint.end_ns;
	}
}

static void enqueue_execs(struct decoder *decoder)
{
	const struct pt_job *job = decoder->job;
	const GArray *execs = pt_history_execs(job->history);
	for (size_t i = 0; i < execs->len; i++) {
		const struct exec *exec = &g_array_index(execs, struct exec, i);
		enqueue(decoder, (struct waiting){ .time_ns = exec->time_ns,
						   .tid = exec->tid,
						   .kind = BRANCH_EXEC });
	}
}

static void follow(struct decoder *decoder, const struct waiting *waiting)
{
	const struct pt_job *job = decoder->job;
	struct branch_list *list = waiting->list;
	if (!list) {
		struct branch branch = {
			.time_ns = waiting->kind == BRANCH_EXEC ? waiting->time_ns : 0,
			.kind = waiting->kind,
			.reason = "the recording holds no packets for this time",
		};
		if (g_hash_table_contains(decoder->seen, GINT_TO_POINTER(waiting->tid)))
			stack_builder_add(decoder->builder, 0, waiting->tid, &branch, 1);
		return;
	}
	const struct run *run = &g_array_index(list->runs, struct run, waiting->run);
	bool last = waiting->run + 1 == list->runs->len;
	size_t count = (last ? list->count : run[1].first) - run->first;
	if (count && (!job->wants || job->wants(job->context, run->pid, run->time_ns))) {
		g_hash_table_add(decoder->seen, GINT_TO_POINTER(run->tid));
		stack_builder_add(decoder->builder, run->pid, run->tid, list->branches + run->first,
				  count);
	}
	if (last)
		g_ptr_array_add(decoder->spare_lists, list);
}

static void release_before(struct decoder *decoder, uint64_t time_ns)
{
	while (!g_sequence_is_empty(decoder->waiting)) {
		GSequenceIter *first = g_sequence_get_begin_iter(decoder->waiting);
		const struct waiting *waiting = g_sequence_get(first);
		if (waiting->time_ns >= time_ns && time_ns != UINT64_MAX)
			return;
		follow(decoder, waiting);
		g_sequence_remove(first);
	}
}

static void enqueue_chunk(struct decoder *decoder, const struct chunk *chunk)
{
	const struct stream *stream = chunk->stream;
	struct branch_list *list = chunk->list;
	uint64_t time_ns = chunk->time_ns;
	for (size_t i = 0; i < list->runs->len; i++) {
		time_ns = MAX(time_ns, g_array_index(list->runs, struct run, i).time_ns);
		enqueue(decoder, (struct waiting){ .time_ns = time_ns, .list = list, .run = i });
	}
	if (stream->cut && chunk->end == stream->segments->len)
		enqueue_loss(decoder, stream, time_ns, stream->cpu < 0 ? time_ns : UINT64_MAX);
}

static void enqueue_losses(struct decoder *decoder, const struct chunk *chunks, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		const struct chunk *chunk = &chunks[i];
		const struct segment *first =
			&g_array_index(chunk->stream->segments, struct segment, chunk->first);
		if (!first->follows_loss)
			continue;
		uint64_t from_ns = first->lost_from_tsc ?
					   timing_ns(&decoder->job->timing, first->lost_from_tsc) :
					   0;
		enqueue_loss(decoder, chunk->stream, MIN(from_ns + 1, chunk->time_ns),
			     chunk->time_ns);
	}
}

// NULL if the threads cannot be had. A pool without them would keep its work for ever.
static GThreadPool *start_workers(struct decoder *decoder, size_t count)
{
	g_autoptr(GError) error = NULL;
	GThreadPool *pool = g_thread_pool_new(decode_chunk, decoder, count, true, &error);
	if (error && pool)
		g_thread_pool_free(pool, true, true);
	return error ? NULL : pool;
}

static void decode_chunks(struct decoder *decoder, struct chunk *chunks, size_t count,
			  uint64_t total_bytes)
{
	const struct pt_job *job = decoder->job;
	size_t threads = MIN(g_get_num_processors(), count);
	GThreadPool *pool = threads > 1 ? start_workers(decoder, threads) : NULL;
	uint64_t done_bytes = 0;
	for (size_t i = 0, started = 0; i < count; i++) {
		for (; started < MIN(count, i + (pool ? threads * CHUNKS_AHEAD : 1)); started++) {
			chunks[started].list = take_list(decoder);
			if (pool)
				g_thread_pool_push(pool, &chunks[started], NULL);
			else
				decode_chunk(&chunks[started], decoder);
		}
		g_mutex_lock(&decoder->lock);
		while (!chunks[i].done)
			g_cond_wait(&decoder->finished, &decoder->lock);
		g_mutex_unlock(&decoder->lock);
		enqueue_chunk(decoder, &chunks[i]);
		release_before(decoder, i + 1 < count ? chunks[i + 1].time_ns : UINT64_MAX);
		done_bytes += chunks[i].bytes;
		if (job->progress)
			job->progress(job->context, done_bytes, total_bytes);
	}
	if (pool)
		g_thread_pool_free(pool, false, true);
}

void pt_decode(const struct pt_job *job, struct stack_builder *builder)
{
	struct decoder decoder = {
		.job = job,
		.builder = builder,
		.graphs = g_async_queue_new_full((GDestroyNotify)blocks_free),
		.spare_lists = g_ptr_array_new_with_free_func(list_free),
		.waiting = g_sequence_new(g_free),
		.seen = g_hash_table_new(NULL, NULL),
	};
	g_mutex_init(&decoder.lock);
	g_cond_init(&decoder.finished);
	uint64_t total_bytes = 0;
	g_autoptr(GArray) chunks = plan_chunks(job, &total_bytes);
	enqueue_execs(&decoder);
	enqueue_losses(&decoder, (struct chunk *)chunks->data, chunks->len);
	decode_chunks(&decoder, (struct chunk *)chunks->data, chunks->len, total_bytes);
	g_cond_clear(&decoder.finished);
	g_mutex_clear(&decoder.lock);
	g_hash_table_unref(decoder.seen);
	g_sequence_free(decoder.waiting);
	g_ptr_array_unref(decoder.spare_lists);
	g_async_queue_unref(decoder.graphs);
}
