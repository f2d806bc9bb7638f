// The raw blobs that carry tables, notes and every event but calls and the scheduler's through FXT
// unchanged.
#pragma once

#include "base/cursor.h"
#include "formats/fxt_encoder.h"
#include "trace/event.h"

// How much of each table has been written. All zeroes at first.
struct blob_progress {
	uint32_t functions, threads, stacks, names;
};

// Writes the entries that are new.
void blobs_put_tables(struct fxt_encoder *encoder, struct blob_progress *progress);
// Writes a thread again, since its name may have changed.
void blobs_put_thread(struct fxt_encoder *encoder, uint32_t thread);
void blobs_put_notes(struct fxt_encoder *encoder);
void blobs_put_event(struct fxt_encoder *encoder, const struct event *event);

// Reads them back, and turns the file's ids into those of the trace.
struct blob_parser;

struct blob_parser *blob_parser_new(struct trace *trace);
void blob_parser_free(struct blob_parser *parser);
// The trace's thread ids (uint32_t), by the file's.
const GArray *blob_parser_threads(const struct blob_parser *parser);

// Each marks the cursor as overrun if the blob is damaged. Unknown names are ignored.
void blob_parse_table(struct blob_parser *parser, enum fxt_name name, struct cursor *blob);
uint32_t blob_parse_function_id(struct blob_parser *parser, struct cursor *blob);
// Arguments point into the blob, and last until the next call. False for a kind that is unknown.
bool blob_parse_event(struct blob_parser *parser, struct cursor *blob, struct event *event);
