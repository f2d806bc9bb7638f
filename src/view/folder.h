// Reading files that a request or a trace names, and so must be kept inside a folder.
#pragma once

#include "base/error.h"

// The folder's path with every link resolved, as folder_read() wants it.
char *folder_resolve(const char *path, GError **error);

// The bytes of `name`, which is absolute or relative to `folder`. NULL unless it is a regular
// file of at most `max_bytes` that lies inside the folder once every link is followed.
GBytes *folder_read(const char *folder, const char *name, size_t max_bytes);
