// A file that appears whole or not at all.
//
// Bytes go to a nameless file in the destination's folder, which gets its name at the commit; an
// existing regular file becomes NAME.old at that moment. So a failure, a signal or a kill leaves
// the previous file as it was, and no litter. A symbolic link is followed, and stays. `-`,
// devices, FIFOs and /dev/stdout's kind are written directly.
#pragma once

#include "base/error.h"

enum compression {
	COMPRESSION_NONE,
	COMPRESSION_GZIP,
	COMPRESSION_ZSTD,
};

// By a final .gz, .tgz or .zst.
enum compression compression_of_path(const char *path);

typedef struct outfile outfile_t;

// Fails if the file could not be written or replaced. Changes nothing that can be seen.
struct outfile *outfile_open(const char *path, enum compression compression, GError **error);
// Writes directly to a copy of `fd`. `name` is for errors.
struct outfile *outfile_over(int fd, const char *name, enum compression compression,
			     GError **error);
// Without a commit, what was written is dropped.
void outfile_free(struct outfile *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(outfile_t, outfile_free)

// Small writes are gathered; large ones are not copied. Never raises SIGPIPE or SIGXFSZ: a
// reader that has left is ERROR_UNHEARD.
bool outfile_write(struct outfile *file, const void *data, size_t size, GError **error);
// Hands what is gathered to the kernel.
bool outfile_flush(struct outfile *file, GError **error);
// Gives the file its name now, for one that is read while it grows. The commit must still follow.
bool outfile_publish(struct outfile *file, GError **error);
bool outfile_commit(struct outfile *file, GError **error);

// The path as given, or "standard output".
const char *outfile_name(const struct outfile *file);
// Whether the bytes go as they are to a regular file that was made for them.
bool outfile_is_own(const struct outfile *file);
bool outfile_is_terminal(const struct outfile *file);
