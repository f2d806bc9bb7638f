// Each thread fills a block, in which a stack is stored as its difference from the one before.
// Full blocks stand alone, so the oldest can be dropped.
#include "sample/history.h"

#include <fcntl.h>

#include "base/clock.h"
#include "base/io.h"

enum {
	BLOCK_BYTES = 16 << 10,
	DEFAULT_RING_BYTES = 16 << 20,
	DEFAULT_MOST_BYTES = 1 << 30,
	WRITE_BYTES = 256 << 10,
};

struct block {
	GList in_history, in_track;
	struct sample_track *track;
	uint64_t last_ns;
	size_t size;
	char bytes[];
};

struct sample_track {
	GList in_history;
	struct sample_history *history;
	pid_t pid, tid;
	char *name;
	bool ended;
	GQueue blocks;
	size_t kept_bytes;
	uint64_t dropped_to_ns;

	GString *open; // The block being filled; empty before its first entry.
	size_t open_begin;
	uint64_t last_ns, base_ns;
	GArray *previous; // The last stack.
	bool previous_stored; // In the open block.
};

struct sample_history {
	uint64_t start_ns;
	uint64_t ring_bytes, most_bytes, kept_bytes;
	uint64_t dropped_to_ns;
	bool keeps_all;
	GQueue tracks, blocks; // The blocks in the order in which they were closed.

	int fd; // The file being written, or -1.
	char *path;
	GString *unwritten;
	GError *error;
};

static bool file_open(struct sample_history *history, const char *directory, GError **error)
{
	g_free(history->path);
	history->path = g_build_filename(directory, LAYOUT_FILE, NULL);
	history->fd = open(history->path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	if (history->fd < 0)
		return fail_errno(error, "cannot write %s", history->path);
	uint32_t version = LAYOUT_VERSION;
	g_string_assign(history->unwritten, LAYOUT_MAGIC);
	g_string_append_len(history->unwritten, (const char *)&version, sizeof(version));
	return true;
}

static void file_flush(struct sample_history *history)
{
	if (!history->error && history->fd >= 0)
		fd_write(history->fd, history->unwritten->str, history->unwritten->len,
			 history->path, &history->error);
	g_string_truncate(history->unwritten, 0);
}

static void file_append(struct sample_history *history, const char *bytes, size_t size)
{
	if (g_string_append_len(history->unwritten, bytes, size)->len >= WRITE_BYTES)
		file_flush(history);
}

static void file_append_name(const struct sample_track *track)
{
	GString *bytes = track->history->unwritten;
	size_t begin = layout_begin(bytes, TAG_THREAD);
	layout_number(bytes, track->pid);
	layout_number(bytes, track->tid);
	layout_text(bytes, track_name(track));
	layout_end(bytes, begin);
}

struct sample_history *history_new(const struct source_options *options, GError **error)
{
	struct sample_history *history = g_new0(struct sample_history, 1);
	history->start_ns = clock_now_ns();
	history->ring_bytes = options->ring_bytes ? options->ring_bytes : DEFAULT_RING_BYTES;
	history->most_bytes = options->max_memory ? options->max_memory : DEFAULT_MOST_BYTES;
	history->keeps_all = options->full_directory;
	history->fd = -1;
	history->unwritten = g_string_new(NULL);
	if (history->keeps_all && !file_open(history, options->full_directory, error))
		g_clear_pointer(&history, history_free);
	return history;
}

static void track_free(struct sample_track *track)
{
	g_queue_unlink(&track->history->tracks, &track->in_history);
	g_free(track->name);
	g_free(track);
}

static void block_drop(struct block *block)
{
	struct sample_track *track = block->track;
	struct sample_history *history = track->history;
	g_queue_unlink(&history->blocks, &block->in_history);
	g_queue_unlink(&track->blocks, &block->in_track);
	history->kept_bytes -= sizeof(*block) + sizeof(*track) + block->size;
	track->kept_bytes -= block->size;
	history->dropped_to_ns = MAX(history->dropped_to_ns, block->last_ns);
	track->dropped_to_ns = block->last_ns;
	g_free(block);
	if (track->ended && !track->blocks.length)
		track_free(track);
}

void history_free(struct sample_history *history)
{
	if (!history)
		return;
	while (history->blocks.length)
		block_drop(g_queue_peek_head(&history->blocks));
	fd_close(&history->fd);
	g_free(history->path);
	g_string_free(history->unwritten, true);
	g_clear_error(&history->error);
	g_free(history);
}

struct sample_track *track_new(struct sample_history *history, pid_t pid, pid_t tid)
{
	struct sample_track *track = g_new(struct sample_track, 1);
	*track = (struct sample_track){ .in_history.data = track,
					.history = history,
					.pid = pid,
					.tid = tid,
					.open = g_string_new(NULL),
					.previous = g_array_new(false, false, sizeof(uint32_t)) };
	g_queue_push_tail_link(&history->tracks, &track->in_history);
	return track;
}

static void track_keep_block(struct sample_track *track)
{
	struct sample_history *history = track->history;
	struct block *block = g_malloc(sizeof(*block) + track->open->len);
	*block = (struct block){ .in_history.data = block,
				 .in_track.data = block,
				 .track = track,
				 .last_ns = track->last_ns,
				 .size = track->open->len };
	memcpy(block->bytes, track->open->str, block->size);
	g_queue_push_tail_link(&history->blocks, &block->in_history);
	g_queue_push_tail_link(&track->blocks, &block->in_track);
	history->kept_bytes += sizeof(*block) + sizeof(*track) + block->size;
	track->kept_bytes += block->size;
	while (track->kept_bytes > history->ring_bytes && track->blocks.length > 1)
		block_drop(g_queue_peek_head(&track->blocks));
	while (history->kept_bytes > history->most_bytes && history->blocks.length > 1)
		block_drop(g_queue_peek_head(&history->blocks));
}

static void track_close_block(struct sample_track *track)
{
	if (!track->open->len)
		return;
	layout_end(track->open, track->open_begin);
	if (track->history->keeps_all)
		file_append(track->history, track->open->str, track->open->len);
	else
		track_keep_block(track);
	g_string_truncate(track->open, 0);
}

void track_end(struct sample_track *track)
{
	if (!track)
		return;
	track_close_block(track);
	if (track->history->keeps_all && (track->last_ns || track->pid == track->tid))
		file_append_name(track);
	g_string_free(track->open, true);
	g_array_unref(track->previous);
	track->ended = true;
	if (!track->blocks.length)
		track_free(track);
}

void track_set_name(struct sample_track *track, const char *name)
{
	char *copy = g_strdup(name);
	g_free(track->name);
	track->name = copy;
}

const char *track_name(const struct sample_track *track)
{
	return track->name ? track->name : "";
}

static void begin_entry(struct sample_track *track, uint64_t time_ns, unsigned flags,
			uint64_t count)
{
	if (track->open->len >= MIN(BLOCK_BYTES, track->history->ring_bytes / 4))
		track_close_block(track);
	if (!track->open->len) {
		track->open_begin = layout_begin(track->open, TAG_BLOCK);
		layout_number(track->open, track->pid);
		layout_number(track->open, track->tid);
		track->base_ns = 0;
		track->previous_stored = false;
	}
	// Times rise strictly, which lets the decoder tell where overlapping snapshots meet.
	track->last_ns = MAX(time_ns, track->last_ns + 1);
	layout_number(track->open, track->last_ns - track->base_ns);
	layout_number(track->open, flags);
	layout_number(track->open, count);
	track->base_ns = track->last_ns;
}

// Stores the previous stack, whose first `same` frames have not changed.
static void add_entries(struct sample_track *track, uint64_t time_ns, size_t same, uint64_t count,
			unsigned flags)
{
	size_t depth = track->previous->len;
	while (count) {
		uint64_t part = MIN(count, LAYOUT_MOST_REPEATS);
		begin_entry(track, time_ns, flags, part);
		size_t kept = track->previous_stored ? same : 0;
		layout_number(track->open, kept);
		layout_number(track->open, depth - kept);
		for (size_t i = kept; i < depth; i++)
			layout_number(track->open, g_array_index(track->previous, uint32_t, i));
		track->previous_stored = true;
		same = depth;
		count -= part;
	}
}

void track_add(struct sample_track *track, uint64_t time_ns, const struct stack *stack,
	       uint64_t count, bool off_cpu)
{
	size_t same = 0;
	while (same < MIN(stack->depth, track->previous->len) &&
	       stack->frames[same] == g_array_index(track->previous, uint32_t, same))
		same++;
	g_array_set_size(track->previous, same);
	g_array_append_vals(track->previous, stack->frames + same, stack->depth - same);
	track->previous_stored &= count > 0;
	add_entries(track, time_ns, same, count, off_cpu ? ENTRY_OFF_CPU : 0);
}

bool track_repeat(struct sample_track *track, uint64_t time_ns, uint64_t count)
{
	if (track->previous->len)
		add_entries(track, time_ns, track->previous->len, count, ENTRY_OFF_CPU);
	return track->previous->len;
}

void track_lose(struct sample_track *track, uint64_t time_ns, uint64_t count)
{
	begin_entry(track, time_ns, ENTRY_LOST, count);
}

bool history_check(const struct sample_history *history, GError **error)
{
	if (history->error)
		g_propagate_error(error, g_error_copy(history->error));
	return !history->error;
}

// The earliest time that some thread's history reaches back to.
static uint64_t history_reach(const struct sample_history *history)
{
	uint64_t reach = history->dropped_to_ns;
	for (const GList *link = history->tracks.head; link; link = link->next) {
		const struct sample_track *track = link->data;
		if (track->blocks.length)
			reach = MIN(reach, track->dropped_to_ns);
	}
	return MAX(reach, history->start_ns);
}

void history_cover(struct sample_history *history, struct snapshot *snapshot)
{
	for (GList *link = history->tracks.head; link; link = link->next)
		if (!((struct sample_track *)link->data)->ended)
			track_close_block(link->data);
	snapshot->from_ns = history_reach(history);
	snapshot->to_ns = clock_now_ns();
	snapshot->whole_from_ns = MAX(history->start_ns, history->dropped_to_ns);
	snapshot->ring_bytes = history->ring_bytes;
}

struct ring_advice history_advise(const struct sample_history *history, double times)
{
	size_t fullest = 0;
	for (const GList *link = history->tracks.head; link; link = link->next)
		fullest = MAX(fullest, ((struct sample_track *)link->data)->kept_bytes);
	uint64_t ring = ring_advice_round((double)fullest * times);
	uint64_t all = ring_advice_round((double)history->kept_bytes * times);
	struct ring_advice advice = { ring > history->ring_bytes ? ring : 0,
				      all > history->most_bytes ? all : 0 };
	// Blocks are dropped whole, so a ring that has overflowed may be far from full.
	if (!advice.snapshot_size && !advice.max_memory)
		advice.snapshot_size = ring_advice_round((double)history->ring_bytes);
	return advice;
}

bool history_save(struct sample_history *history, const char *directory, const GString *tables,
		  GError **error)
{
	if (!history->keeps_all && !file_open(history, directory, error))
		return false;
	for (const GList *link = history->blocks.head; link; link = link->next) {
		const struct block *block = link->data;
		file_append(history, block->bytes, block->size);
	}
	for (const GList *link = history->tracks.head; link; link = link->next)
		file_append_name(link->data);
	file_append(history, tables->str, tables->len);
	file_flush(history);
	fd_close(&history->fd);
	return history_check(history, error);
}
