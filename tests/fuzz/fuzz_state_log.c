// The states source's files: states.json, a NUL, then states.records.
#include "fuzz.h"

#include <stdlib.h>
#include <unistd.h>

#include "sched/state_log.h"
#include "sched/states_decode.h"

static char *folder, *index_path, *records_path;

static void remove_folder(void)
{
	unlink(index_path);
	unlink(records_path);
	rmdir(folder);
}

static void save(const char *path, const uint8_t *data, size_t size)
{
	if (!g_file_set_contents_full(path, size ? (const char *)data : "", size, 0, 0600, NULL))
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (!folder) {
		folder = g_dir_make_tmp(NULL, NULL);
		index_path = g_build_filename(folder, STATE_INDEX_NAME, NULL);
		records_path = g_build_filename(folder, STATE_RECORDS_NAME, NULL);
		atexit(remove_folder);
	}
	size_t index_size = strnlen((const char *)data, size), skipped = MIN(index_size + 1, size);
	save(index_path, data, index_size);
	save(records_path, data + skipped, size - skipped);
	g_autoptr(trace_t) trace = trace_new();
	g_autoptr(emitter_t) out = emitter_new(trace, fuzz_sink(trace));
	struct snapshot snapshot = { folder, 100, .to_ns = 1000 };
	states_decode(&(struct decode_job){ folder, &snapshot, 1, -1, 100, .out = out }, NULL);
	emitter_flush(out, NULL);
	return 0;
}
