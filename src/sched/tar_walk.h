// The regular files of a tar archive, one after the other, without touching the disk.
#pragma once

#include "formats/infile.h"
#include "sched/byte_stream.h"

typedef struct tar_walk tar_walk_t;

struct tar_file {
	const char *path; // NULL after the last. Lasts until the next call.
	uint64_t size;
};

struct tar_walk *tar_walk_new(struct infile *file);
void tar_walk_free(struct tar_walk *walk);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(tar_walk_t, tar_walk_free)

// A cut is the end.
bool tar_walk_next(struct tar_walk *walk, struct tar_file *file, GError **error);
bool tar_walk_is_cut(const struct tar_walk *walk);

// Each takes the content of the current file, up to a cut. The stream can be read at any time
// while the infile lasts. It reads a plain or BGZF file in place, and any other from memory.
GString *tar_walk_text(struct tar_walk *walk, size_t most, GError **error);
struct byte_stream *tar_walk_stream(struct tar_walk *walk, GError **error);

bool tar_has_magic(const uint8_t *head, size_t size);
