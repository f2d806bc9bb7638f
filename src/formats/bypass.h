// Writes the bulk of a long file straight from the caller's memory to the disk (O_DIRECT).
//
// Filling the page cache takes a copy and new pages, which for a full trace is as much CPU time as
// decoding it, and pushes out what the traced program had there. But the cache absorbs what a slow
// disk cannot, and serves the next command. So a file begins in the cache, and goes on past it
// only for as long as the disk proves about as fast.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum {
	BYPASS_FROM_BYTES = 16 << 20
};

struct write_tally {
	uint64_t bytes, ns;
};

// All zeroes for an empty file.
struct bypass {
	struct write_tally cached, direct;
	bool refused; // By the file system.
};

// Like write(), to a regular file that only this writes, through a descriptor that is not shared.
// Only large pieces can go directly, whose place within a page is the same in memory and in the
// file.
ssize_t bypass_write(struct bypass *bypass, int fd, const void *data, size_t size);
