// Compression in trace-cmd's file version 7.
#pragma once

#include "sched/byte_stream.h"

enum dat_packing {
	DAT_PLAIN,
	DAT_ZLIB,
	DAT_ZSTD,
};

struct dat_file {
	int fd;
	enum dat_packing packing;
	bool big_endian;
};

// Unpacks the block at `*offset`, which is its two sizes and its data, and steps over it. `content`
// is left empty where the file is cut. Fails if the content would be over `most` bytes.
bool dat_block_read(struct dat_file file, uint64_t *offset, size_t most, GByteArray *content,
		    GError **error);

// The pages of one CPU: a count, and that many blocks, in `*size` bytes. Afterwards that is more
// than the stream yields if and only if the file is cut.
struct byte_stream *dat_chunks_open(struct dat_file file, uint64_t offset, uint64_t *size);
