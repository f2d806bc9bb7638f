// The states source's files: states.json, a NUL, then states.records.
#include "fuzz.h"

#include "sched/state_log.h"
#include "sched/states_decode.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const char *folder = fuzz_folder();
	size_t index_size = strnlen((const char *)data, size), skipped = MIN(index_size + 1, size);
	fuzz_save(STATE_INDEX_NAME, data, index_size);
	fuzz_save(STATE_RECORDS_NAME, data + skipped, size - skipped);
	g_autoptr(trace_t) trace = trace_new();
	g_autoptr(emitter_t) out = emitter_new(trace, fuzz_sink(trace));
	struct snapshot snapshot = { folder, 100, .to_ns = 1000 };
	states_decode(&(struct decode_job){ folder, &snapshot, 1, NULL, 100, .out = out }, NULL);
	emitter_flush(out, NULL);
	return 0;
}
