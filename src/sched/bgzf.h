// BGZF: gzip in members of under 64K that each state their size. Any gzip reader takes it as one
// stream, and we can step over parts of it, and read several parts at once, without unpacking.
#pragma once

#include "formats/outfile.h"
#include "sched/byte_stream.h"

typedef struct bgzf_packer bgzf_packer_t;

// `file` does not compress, and outlives the packer.
struct bgzf_packer *bgzf_packer_new(struct outfile *file);
void bgzf_packer_free(struct bgzf_packer *packer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(bgzf_packer_t, bgzf_packer_free)
bool bgzf_packer_write(struct bgzf_packer *packer, const void *data, size_t size, GError **error);
bool bgzf_packer_finish(struct bgzf_packer *packer, GError **error);

// A member: where it lies in the file, and where its content lies in the whole.
struct bgzf_place {
	uint64_t stored, content;
};

// Whether the file begins as BGZF.
bool bgzf_is(int fd);
// Moves `place`, at first all zeroes, forward to the member that holds `offset`.
void bgzf_seek(int fd, struct bgzf_place *place, uint64_t offset);
// The content from `offset` on; `place` is at or before it. The descriptor stays the caller's.
struct byte_stream *bgzf_stream(int fd, struct bgzf_place place, uint64_t offset, uint64_t size);
