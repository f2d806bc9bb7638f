// rearview/recording.json in an archive: what SchedViz's layout has no place for.
#pragma once

#include "sched/capture.h"

// Describes all of the capture but its formats, pages and overwritten events.
json_t *archive_notes_of(const struct capture *capture);
// The reverse. Fails for a version that is newer than this release.
bool archive_notes_apply(const json_t *notes, struct capture *capture, GError **error);
// The text of `rearview/pids`, for capture_add_pids(). The kernel remembers too many for JSON.
char *archive_pids_of(const struct capture *capture);
