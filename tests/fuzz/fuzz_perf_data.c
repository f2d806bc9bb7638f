// The perf.data container, its sideband, its samples and its Intel PT buffers.
#include "fuzz.h"

#include "perf/perf_data.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autoptr(trace_t) trace = trace_new();
	g_autoptr(emitter_t) out = emitter_new(trace, fuzz_sink(trace));
	struct module_search nowhere = { .symfs = "/nonexistent" };
	g_autoptr(perf_data_t) perf = perf_data_new(trace, NULL, &nowhere, NULL);
	if (perf_data_add_bytes(perf, data, size, NULL) && perf_data_decode(perf, NULL, NULL))
		findings_emit(perf_data_findings(perf), NULL, out, NULL);
	emitter_flush(out, NULL);
	return 0;
}
