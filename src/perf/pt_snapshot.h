// A snapshot of the pt source. perf appends every snapshot to its perf.data in the working
// directory; the snapshot's own folder holds pt.json, which says which part of that is meant.
#pragma once

#include "base/clock.h"
#include "source/source.h"

struct pt_snapshot {
	json_t *files; // The names of the perf.data files.
	json_t *modules; // What module_save() gave.
	json_t *only_pids; // Or NULL for all.
	pid_t started_pid; // Was rearview's own child until it ran exec; or 0.
	struct clock_pair after, until; // perf saved the snapshot between these.
};

// Also sets the times in `snapshot`.
bool pt_snapshot_save(const struct pt_snapshot *saved, const char *directory,
		      struct snapshot *snapshot, GError **error);
bool pt_snapshots_decode(const struct decode_job *job, GError **error);
