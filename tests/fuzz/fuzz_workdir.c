// A working directory with two snapshots: its manifest, a NUL, and their pt.json. The other
// sources' files have targets of their own.
#include "fuzz.h"
#include "symbols/module.h"

#include "record/hits.h"
#include "record/replay.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	size_t first = size ? strnlen((const char *)data, size) : 0, skipped = MIN(first + 1, size);
	fuzz_save("rearview.json", data, first);
	fuzz_save("recording-a/snapshot-1/pt.json", data + skipped, size - skipped);
	fuzz_save("recording-a/snapshot-2/pt.json", data + skipped, size - skipped);
	g_auto(workdir_t) workdir = { 0 };
	g_autoptr(json_t) manifest = workdir_load(&workdir, fuzz_folder(), NULL);
	if (!manifest)
		return 0;
	g_autoptr(trace_t) trace = trace_new();
	struct module_search nowhere = { .symfs = "/nonexistent" };
	replay_run(&(struct replay){ &workdir, manifest, .search = &nowhere }, trace,
		   fuzz_sink(trace), NULL);
	size_t i;
	json_t *hit;
	json_array_foreach(json_object_get(trace_notes(trace), "hits"), i, hit)
		g_free(hit_describe(hit));
	return 0;
}
