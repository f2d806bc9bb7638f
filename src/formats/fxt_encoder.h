// Builds FXT records in a buffer, and hands out the format's few string and thread indexes.
#pragma once

#include "formats/fxt.h"
#include "formats/spool.h"
#include "trace/trace.h"

// The process that holds what belongs to no thread. Linux has no id this high.
#define FXT_OWN_PID ((1 << 22) + 1)

struct fxt_encoder {
	const struct trace *trace;
	struct spool spool;
	uint64_t *words; // The spool's block,
	size_t count; // and how many it holds.

	// By function and by thread: their bits of an event's header, or 0 while they have none.
	GArray *function_bits, *thread_bits;
	GArray *shown_pids; // By thread. Perfetto splits a thread whose process changes.
	GArray *string_owners, *thread_owners; // Indexes are taken back in turn.
	size_t functions_bound, threads_bound;
	bool own_process_named;
};

// Writes the start of the file.
void fxt_encoder_init(struct fxt_encoder *encoder, const struct trace *trace, struct outfile *file);
void fxt_encoder_clear(struct fxt_encoder *encoder);

// Between records: passes the buffer on if it is full, or with fxt_flush() in any case.
bool fxt_send(struct fxt_encoder *encoder, GError **error);
bool fxt_flush(struct fxt_encoder *encoder, GError **error);
// Of the file's words, how many come before the buffer.
static inline uint64_t fxt_words_sent(const struct fxt_encoder *encoder)
{
	return encoder->spool.offset / FXT_WORD;
}

// Room for `count` more words. The buffer may move.
uint64_t *fxt_room(struct fxt_encoder *encoder, size_t count);
void fxt_put(struct fxt_encoder *encoder, uint64_t word);
// A record or argument whose size is not known yet: close it with what opening returned.
size_t fxt_open(struct fxt_encoder *encoder, uint64_t header);
void fxt_close(struct fxt_encoder *encoder, size_t start);
// Appends valid UTF-8 of at most `most` bytes, and returns its inline reference.
uint64_t fxt_put_text(struct fxt_encoder *encoder, const char *text, size_t most);
// Of any size: what does not fit one record goes before it, in blobs named FXT_NAME_PART.
void fxt_put_blob(struct fxt_encoder *encoder, enum fxt_name name, const void *data, size_t size);
void fxt_put_perfetto_blob(struct fxt_encoder *encoder, const void *data, size_t size);

// These may write definitions, so call them before opening a record.
uint64_t fxt_function_bits(struct fxt_encoder *encoder, uint32_t function);
uint64_t fxt_thread_bits(struct fxt_encoder *encoder, uint32_t thread);
void fxt_name_thread(struct fxt_encoder *encoder, uint32_t thread);
// Names a thread of FXT_OWN_PID.
void fxt_name_own_thread(struct fxt_encoder *encoder, int32_t tid, const char *name);
