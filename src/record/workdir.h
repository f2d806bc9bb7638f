// The working directory: a raw recording on disk. docs/recording.md describes the layout.
//
//	rearview.json          the manifest, which names the folder below
//	recording-XXXXXX/      what the sources call their directory
//	    snapshot-N/
//
// A directory that is used again keeps its old recording until the new one has a manifest.
//
// What is not to be kept, a temporary directory or a folder without a manifest yet, holds a locked
// file. If every process of the recording is killed, the next one finds it unlocked and cleans up.
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/text.h"

typedef struct workdir {
	char *path;
	char *data; // The path of the recording's folder.
	bool temporary;
	int claim_fd; // Holds the lock, in forked processes too. Only with `path`.
} workdir_t;

// Makes the directory if it is missing, and the folder in it. NULL means a temporary one.
bool workdir_create(struct workdir *workdir, const char *path, GError **error);
// From now on no later recording removes it as abandoned.
void workdir_keep(const struct workdir *workdir);
// Removes a temporary directory whole, and from another a folder that no manifest names.
void workdir_tidy(const struct workdir *workdir);
void workdir_clear(struct workdir *workdir);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(workdir_t, workdir_clear)

char *workdir_snapshot_path(const struct workdir *workdir, uint32_t number);
void workdir_remove_snapshot(const struct workdir *workdir, uint32_t number);

// Adds the keys `version` and `folder`, and replaces the previous manifest in one step.
bool workdir_save(const struct workdir *workdir, json_t *manifest, GError **error);
// Whether the manifest on disk is of this recording, and not of an earlier one.
bool workdir_is_saved(const struct workdir *workdir);
// Whether the directory has a manifest at all.
bool workdir_is_ours(const char *path);
// Returns the manifest of an existing recording.
json_t *workdir_load(struct workdir *workdir, const char *path, GError **error);
