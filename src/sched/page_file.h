// Room on disk for one CPU's pages: an archive needs each CPU's size before its content.
#pragma once

#include "base/error.h"

#define PAGE_FILE_NAME "a temporary file in TMPDIR"

// A file with no name, in TMPDIR, that only this process can reach. -1 on failure.
int page_file_open(GError **error);
