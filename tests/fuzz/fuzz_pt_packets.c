// Packets, walked through code: the input's first bytes are the program, and the rest two
// snapshots of its stream.
#include "fuzz.h"

#include "pt/decode.h"

enum {
	CODE_SIZE = 128,
	BASE = 0x1000,
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (size < CODE_SIZE + 2)
		return 0;
	struct pt_history *history = pt_history_new();
	struct region region = {
		.start = BASE, .end = BASE + CODE_SIZE, .pid = 1, .path = "", .image = data
	};
	pt_history_add_region(history, &region);
	region.pid = KERNEL_PID;
	region.start = -BASE;
	region.end = region.start + CODE_SIZE;
	pt_history_add_region(history, &region);
	pt_history_seal(history, false);

	size_t half = (size - CODE_SIZE) / 2;
	struct buffer buffers[] = {
		{ .data = data + CODE_SIZE, .size = half },
		{ .data = data + CODE_SIZE + half, .size = half, .offset = half + (size & 1) },
	};
	struct stream *stream = stream_new(-1, 1, buffers, G_N_ELEMENTS(buffers));
	g_autoptr(trace_t) trace = trace_new();
	g_autoptr(binaries_t) binaries = binaries_new(NULL, NULL, NULL);
	g_autoptr(pt_code_t) code = code_new(binaries);
	g_autoptr(stack_builder_t) builder = stack_builder_new(trace, (struct stack_options){ 0 });
	struct pt_job job = {
		.streams = &stream,
		.stream_count = 1,
		.timing = { 0, 1 << 30, 31, 3, { 120, 1 }, 30 },
		.history = history,
		.code = code,
	};
	pt_decode(&job, builder);
	g_autoptr(emitter_t) out = emitter_new(trace, fuzz_sink(trace));
	stack_builder_finish(builder, &(struct clock_scale){ .ns_per_tick = UINT64_C(1) << 40 },
			     out, NULL);
	emitter_flush(out, NULL);
	stream_free(stream);
	pt_history_free(history);
	return 0;
}
