// The bytes of a file or pipe, with gzip and zstd undone, as a stream or as a whole.
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

enum {
	INFILE_WINDOW = 1 << 17 // The most that one infile_peek() can ask for.
};

// Told now and then how many of the stored bytes are read. `total` is 0 for a pipe.
struct progress {
	void (*update)(struct progress *progress, uint64_t done, uint64_t total);
};

typedef struct infile infile_t;

// `-` is standard input. With `repeat`, a pipe is first saved to a nameless temporary file.
struct infile *infile_open(const char *path, bool repeat, struct progress *progress,
			   GError **error);
void infile_free(struct infile *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(infile_t, infile_free)

// The next bytes, left in place until the next call: at least `wanted`, unless the file ends
// first, and often more. `*size` is 0 at the end. NULL on failure.
const uint8_t *infile_peek(struct infile *file, size_t wanted, size_t *size, GError **error);
// Steps over bytes that the last infile_peek() gave.
void infile_skip(struct infile *file, size_t size);
// How many unpacked bytes have been stepped over.
uint64_t infile_offset(const struct infile *file);
// Fails for a pipe that has been read from and was not opened with `repeat`.
bool infile_rewind(struct infile *file, GError **error);
// Whether compressed data broke off before its end, which reads as the end of the file.
bool infile_is_cut(const struct infile *file);
// The file as it is stored, perhaps compressed, for pread(). -1 for a pipe. It stays the infile's.
int infile_stored_fd(const struct infile *file);
// For a reader that works on the whole: reports how far it has come.
void infile_report(const struct infile *file, uint64_t done, uint64_t total);

// The whole content, for formats that cannot be streamed; use them before reading anything. A
// pipe or a compressed file is first unpacked to a nameless temporary file. The results belong
// to `file`.
int infile_fd(struct infile *file, GError **error); // Seekable; -1 on failure.
const uint8_t *infile_map(struct infile *file, size_t *size, GError **error);
