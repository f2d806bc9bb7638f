// The manifest of a working directory whose two snapshots are empty.
#include "fuzz.h"

#include <stdlib.h>

#include "record/hits.h"
#include "record/replay.h"

static struct workdir workdir;

static void remove_workdir(void)
{
	workdir_tidy(&workdir);
}

static void make_workdir(void)
{
	if (!workdir_create(&workdir, NULL, NULL))
		abort();
	atexit(remove_workdir);
	for (uint32_t number = 1; number <= 2; number++) {
		g_autofree char *path = workdir_snapshot_path(&workdir, number);
		g_mkdir_with_parents(path, 0700);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (!workdir.path)
		make_workdir();
	g_autoptr(json_t) manifest = json_loadb((const char *)data, size, 0, NULL);
	g_autoptr(trace_t) trace = trace_new();
	replay_run(&(struct replay){ &workdir, .manifest = manifest }, trace, fuzz_sink(trace),
		   NULL);
	size_t i;
	json_t *hit;
	json_array_foreach(json_object_get(trace_notes(trace), "hits"), i, hit)
		g_free(hit_describe(hit));
	return 0;
}
