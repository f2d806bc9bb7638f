#include "pt/stream.h"

#include "pt/packets.h"
#include "pt/timing.h"

#define MAX_AGE_TSC (UINT64_C(1) << 52) // Weeks: the ring of an idle thread can be old.
#define MAX_LEAD_TSC (UINT64_C(1) << 40) // Minutes.

enum {
	PADDING = 8
};

bool buffer_continues(const struct buffer *earlier, const struct buffer *later)
{
	uint64_t step = later->offset - earlier->offset;
	return !earlier->cut && step <= earlier->size && earlier->size - step < PADDING;
}

// Broadwell and Skylake may give an address in a sync point although tracing is still off.
static bool enables_next(struct packets *packets)
{
	for (struct pt_packet packet; !packets_next(packets, &packet);) {
		enum pt_packet_type type = packet.type;
		if (type == ppt_tip_pge || type == ppt_tip_pgd || type == ppt_tip ||
		    type == ppt_fup || type == ppt_tnt_8 || type == ppt_tnt_64 || type == ppt_ovf)
			return type == ppt_tip_pge;
	}
	return false;
}

// Leaves `tsc` 0 if the sync point is unusable.
static void read_header(struct segment *segment, uint64_t read_tsc)
{
	struct packets packets;
	packets_init(&packets, segment->data, segment->size);
	uint64_t tsc = 0;
	for (struct pt_packet packet; !packets_next(&packets, &packet);) {
		if (packet.type == ppt_tsc) {
			tsc = timing_widen(packet.payload.tsc.tsc, read_tsc);
		} else if (packet.type == ppt_fup) {
			segment->ip = packet.payload.ip.ip;
		} else if (packet.type == ppt_psbend || packet.type == ppt_ovf) {
			bool plausible =
				read_tsc - tsc < MAX_AGE_TSC || tsc - read_tsc < MAX_LEAD_TSC;
			segment->tsc = plausible || !read_tsc ? tsc : 0;
			segment->end_tsc = MAX(tsc, read_tsc) + MAX_LEAD_TSC;
			if (packet.type == ppt_psbend && segment->ip && enables_next(&packets))
				segment->ip = 0;
			break;
		}
	}
	packets_clear(&packets);
}

// `data` begins at a sync point. Returns the offset of the last, whose segment is left out
// unless `whole`.
static size_t split(GArray *segments, const uint8_t *data, size_t size, uint64_t read_tsc,
		    bool whole)
{
	for (size_t at = 0;;) {
		size_t body = MIN(at + PSB_SIZE, size);
		size_t end = body + packets_find_sync(data + body, size - body);
		if (end < size || whole) {
			struct segment segment = { .data = data + at, .size = end - at };
			read_header(&segment, read_tsc);
			g_array_append_val(segments, segment);
		}
		if (end == size)
			return at;
		at = end;
	}
}

static void split_joined(struct stream *stream, GArray *segments, GString *bytes, uint64_t read_tsc)
{
	const uint8_t *copy = g_memdup2(bytes->str, bytes->len);
	size_t first = copy ? packets_find_sync(copy, bytes->len) : 0;
	stream->unusable_bytes += first;
	if (first < bytes->len)
		split(segments, copy + first, bytes->len - first, read_tsc, true);
	g_ptr_array_add(stream->joined, (void *)copy);
	g_string_truncate(bytes, 0);
}

// The segments of buffers that continue one another.
static GArray *split_stretch(struct stream *stream, const struct buffer *buffers, size_t count)
{
	GArray *segments = g_array_new(false, false, sizeof(struct segment));
	g_autoptr(GString) across = g_string_new("");
	for (const struct buffer *buffer = buffers; buffer < buffers + count; buffer++) {
		bool last = buffer + 1 == buffers + count;
		size_t size = last ? buffer->size : buffer[1].offset - buffer->offset;
		size_t first = packets_find_sync(buffer->data, size);
		g_string_append_len(across, (const char *)buffer->data, first);
		if (first < size || last)
			split_joined(stream, segments, across, buffer->read_tsc);
		if (first == size)
			continue;
		size_t tail = first + split(segments, buffer->data + first, size - first,
					    buffer->read_tsc, last);
		if (!last)
			g_string_append_len(across, (const char *)buffer->data + tail, size - tail);
	}
	return segments;
}

// A time that is out of step with its neighbours would spoil all that follow.
static bool is_sound(const struct segment *segment, size_t following, uint64_t previous_tsc)
{
	if (!segment->tsc || segment->tsc < previous_tsc)
		return false;
	bool leaps = following && segment[1].tsc && segment[1].tsc >= previous_tsc &&
		     segment[1].tsc < segment->tsc;
	return !leaps || (following > 1 && segment[2].tsc >= segment->tsc);
}

static struct segment *last_segment(struct stream *stream)
{
	GArray *segments = stream->segments;
	return segments->len ? &g_array_index(segments, struct segment, segments->len - 1) : NULL;
}

static void add_stretch(struct stream *stream, const GArray *found, bool lost_head,
			uint64_t lost_from_tsc)
{
	const struct segment *segments = (const struct segment *)found->data;
	uint64_t previous_tsc = 0;
	bool joined = false; // To what the stream has so far.
	for (size_t i = 0; i < found->len; i++) {
		struct segment segment = segments[i], *last = last_segment(stream);
		if (!is_sound(&segments[i], found->len - i - 1, previous_tsc)) {
			if (joined)
				last->damaged_end = true;
			else
				lost_head = true;
			stream->unusable_bytes += segment.size;
			continue;
		}
		previous_tsc = segment.tsc;
		if (!joined && last && segment.tsc <= last->tsc) {
			joined = segment.tsc == last->tsc;
			if (joined && segment.size >= last->size) {
				last->data = segment.data;
				last->size = segment.size;
				last->end_tsc = segment.end_tsc;
			}
			continue;
		}
		if (last) {
			last->end_tsc = segment.tsc;
			last->end_ip = joined && !last->damaged_end ? segment.ip : 0;
		}
		segment.follows_loss = !joined && (last || lost_head);
		segment.lost_from_tsc = last ? CLAMP(lost_from_tsc, last->tsc, segment.tsc) : 0;
		g_array_append_val(stream->segments, segment);
		joined = true;
	}
}

struct stream *stream_new(int32_t cpu, int32_t tid, const struct buffer *buffers, size_t count)
{
	struct stream *stream = g_new(struct stream, 1);
	*stream = (struct stream){
		.cpu = cpu,
		.tid = tid,
		.segments = g_array_new(false, false, sizeof(struct segment)),
		.joined = g_ptr_array_new_with_free_func(g_free),
		.cut = count && buffers[count - 1].cut,
	};
	for (size_t first = 0, end = 1; first < count; first = end++) {
		while (end < count && buffer_continues(&buffers[end - 1], &buffers[end]))
			end++;
		size_t unusable = stream->unusable_bytes;
		g_autoptr(GArray) found = split_stretch(stream, buffers + first, end - first);
		bool lost_head = buffers[first].offset || stream->unusable_bytes > unusable;
		// A buffer that filled up was read only after the loss had begun.
		bool complete = first && !buffers[first - 1].cut;
		add_stretch(stream, found, lost_head, complete ? buffers[first - 1].read_tsc : 0);
	}
	return stream;
}

void stream_free(struct stream *stream)
{
	if (!stream)
		return;
	g_array_unref(stream->segments);
	g_ptr_array_unref(stream->joined);
	g_free(stream);
}
