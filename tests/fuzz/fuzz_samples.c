// The file of samples in a snapshot, and the records of the perf sampler.
#include "fuzz.h"

#include "sample/layout.h"
#include "sample/perf_event.h"
#include "sample/sample_decode.h"

static void parse_records(const uint8_t *data, size_t size)
{
	static struct perf_sample sample;
	struct cursor body = cursor_over(data, size, "input");
	perf_sample_parse(&body, size % 2 ? PERF_SAMPLE_STACK_USER : PERF_SAMPLE_BRANCH_STACK,
			  &sample);
	struct mapping mapping;
	body = cursor_over(data, size, "input");
	if (perf_mapping_parse(&body, &mapping))
		g_free(mapping.path);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	parse_records(data, size);
	fuzz_save(LAYOUT_FILE, data, size);
	const char *folder = fuzz_folder();
	g_autoptr(trace_t) trace = trace_new();
	g_autoptr(emitter_t) out = emitter_new(trace, fuzz_sink(trace));
	// Without this the input could name any file of the machine as a module.
	g_autoptr(json_t) extra = json_pack("{s:b}", "no-inline", true);
	struct snapshot snapshot = { folder, .to_ns = INT64_MAX / 4 };
	sample_decode(
		&(struct decode_job){ folder, &snapshot, 1, NULL, .extra = extra, .out = out },
		NULL);
	return 0;
}
