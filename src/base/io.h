// Whole reads and writes on descriptors, and descriptors that close with their scope.
#pragma once

#include <sys/types.h>

#include "base/error.h"

// `g_auto(scoped_fd) fd = open(...)` closes at the end of the scope, unless it is -1.
typedef int scoped_fd;
void fd_close(int *fd);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(scoped_fd, fd_close)

// `name` names the file in errors.
bool fd_write(int fd, const void *data, size_t size, const char *name, GError **error);
// Reads until `size` bytes have come or the file ends. Returns how many, or -1.
ssize_t fd_read(int fd, void *data, size_t size, const char *name, GError **error);

// The text of a small file, such as one in /proc or /sys, without trailing white space.
// NULL, with errno set, if it cannot be read.
char *file_text(const char *path_format, ...) G_GNUC_PRINTF(1, 2);

// A new file in TMPDIR that has no name, and so vanishes with its descriptor; or -1.
int scratch_file(GError **error);
