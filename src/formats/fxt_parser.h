// The two ways to read FXT records: ours stream, and those of other producers are sorted first.
#pragma once

#include "base/cursor.h"
#include "formats/fxt.h"
#include "trace/sink.h"
#include "trace/timed_call.h"

// Times from this one on, 146 years, are damage. Sums of two others cannot overflow.
#define FXT_TIME_LIMIT (UINT64_C(1) << 62)

// An implementation embeds this as its first member.
struct fxt_parser {
	// Optional: takes as many of the commonest records as `bytes` begins with, and returns
	// their size.
	size_t (*take_run)(struct fxt_parser *parser, const uint8_t *bytes, size_t size);
	// `body` follows the header. Marks it as overrun if the record is damaged.
	bool (*take_record)(struct fxt_parser *parser, uint64_t header, struct cursor *body,
			    GError **error);
	// Emits what is left. Returns whether the file is whole, as far as its records tell.
	bool (*finish)(struct fxt_parser *parser);
	void (*free)(struct fxt_parser *parser);
};

// Calls go to `counter`, unless it is NULL.
struct fxt_parser *fxt_own_parser_new(struct emitter *out, struct call_counter *counter);
struct fxt_parser *fxt_foreign_parser_new(struct emitter *out);
