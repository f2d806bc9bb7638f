// What archives hold, without the tar checksums that keep a fuzzer from it: header_page, an event
// format, our notes and eBPF rows, each ended by a NUL, and then the pages of two CPUs.
#include "fuzz.h"

#include "sched/archive_notes.h"
#include "sched/ebpf_text.h"
#include "sched/held_bytes.h"
#include "sched/topology.h"

static struct byte_stream *stream_of(const void *data, size_t size)
{
	struct byte_stream *stream = held_bytes_new();
	held_bytes_add(stream, data, size, &(struct held_total){ 0 }, NULL);
	return stream;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cursor c = cursor_over(data, size, "input");
	const char *header = cursor_string(&c), *format = cursor_string(&c);
	g_autoptr(json_t) notes = json_loads(cursor_string(&c), 0, NULL);
	const char *text = cursor_string(&c);
	g_autoptr(trace_t) trace = trace_new();
	g_autoptr(emitter_t) out = emitter_new(trace, fuzz_sink(trace));
	g_autoptr(byte_stream_t) rows = stream_of(text, strlen(text));
	ebpf_text_decode(rows, out, NULL);
	g_autoptr(json_t) topology = json_array();
	topology_add_file(topology, 0, 3, "thread_siblings_list", text);

	g_autoptr(capture_t) capture = capture_new();
	format_set_add(&capture->formats, format, strlen(format), NULL);
	if (page_layout_parse(&capture->layout, header, strlen(header), NULL) &&
	    archive_notes_apply(notes, capture, NULL)) {
		capture_cpu(capture, 0)->overwritten = cpu_stats_parse(text).overwritten;
		size_t half = cursor_left(&c) / 2;
		for (uint32_t cpu = 0; cpu < 2; cpu++)
			capture_set_pages(capture, cpu, stream_of(cursor_bytes(&c, half), half),
					  half + cpu);
		capture_decode(capture, out, NULL);
	}
	emitter_flush(out, NULL);
	return 0;
}
