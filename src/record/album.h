// The snapshots of a recording, in its working directory.
#pragma once

#include "record/crew.h"
#include "record/workdir.h"

struct album_entry {
	uint32_t number;
	uint64_t from_ns, to_ns;
};

typedef struct album {
	const struct workdir *workdir;
	struct outbox *outbox;
	GArray *entries; // In time order.
	uint32_t last_number;
	uint64_t live_ns; // Since when every process has been recorded.
} album_t;

void album_init(struct album *album, const struct workdir *workdir, struct outbox *outbox);
void album_clear(struct album *album);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(album_t, album_clear)

// Makes the folder of the next snapshot, if it is missing, and returns its path.
char *album_next_folder(const struct album *album, GError **error);
// Takes a snapshot, which all the hits that wait for one share, and reports it: with the first of
// those hits, or else with `reason`.
bool album_take(struct album *album, struct crew *crew, struct hits *hits, const char *reason,
		GError **error);
// Sets the manifest's `snapshots` and `hits`.
void album_describe(const struct album *album, const struct hits *hits, json_t *manifest);
