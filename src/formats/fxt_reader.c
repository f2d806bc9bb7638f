// Splits FXT into records, and hands them to the parser that fits the file's producer.
#include <inttypes.h>

#include "formats/fxt_parser.h"
#include "formats/input.h"

static bool fxt_sniff(const uint8_t *head, size_t size)
{
	struct cursor c = cursor_over(head, size, "FXT");
	return cursor_u64(&c) == FXT_MAGIC;
}

static uint64_t record_bytes(uint64_t header)
{
	return fxt_bits(header, 4, fxt_bits(header, 0, 4) == FXT_LARGE ? 32 : 12) * FXT_WORD;
}

// Our files have only definitions before a blob with our name.
static bool is_own(const uint8_t *head, size_t size)
{
	struct cursor c = cursor_over(head, size, "FXT");
	bool named = false;
	while (cursor_left(&c)) {
		uint64_t header = cursor_u64(&c), type = fxt_bits(header, 0, 4);
		if (type > FXT_STRING || !record_bytes(header))
			return named && type == FXT_BLOB &&
			       fxt_bits(header, 16, 16) == FXT_NAME_LAYOUT;
		struct cursor body = cursor_slice(&c, record_bytes(header) - FXT_WORD);
		if (type == FXT_STRING && fxt_bits(header, 16, 15) == FXT_NAME_LAYOUT)
			named = cursor_left(&body) == strlen(FXT_LAYOUT_NAME) &&
				!memcmp(body.data, FXT_LAYOUT_NAME, body.size);
	}
	return named;
}

enum outcome {
	OUTCOME_MORE,
	OUTCOME_END,
	OUTCOME_CUT,
	OUTCOME_DAMAGED,
	OUTCOME_FAILED,
};

static enum outcome skip_large_record(struct infile *file, uint64_t size, GError **error)
{
	for (size_t ready; size; size -= ready) {
		if (!infile_peek(file, 1, &ready, error))
			return OUTCOME_FAILED;
		if (!ready)
			return OUTCOME_CUT;
		ready = MIN(ready, size);
		infile_skip(file, ready);
	}
	return OUTCOME_MORE;
}

// A preallocated file ends in zeroes.
static enum outcome skip_zeroes(struct infile *file, GError **error)
{
	for (size_t size = 1; size; infile_skip(file, size)) {
		const uint8_t *bytes = infile_peek(file, 1, &size, error);
		if (!bytes)
			return OUTCOME_FAILED;
		if (size && (bytes[0] || memcmp(bytes, bytes + 1, size - 1) != 0))
			return OUTCOME_DAMAGED;
	}
	return OUTCOME_END;
}

// Takes the records of one window of the file.
static enum outcome take_window(struct fxt_parser *parser, struct infile *file, GError **error)
{
	size_t size;
	const uint8_t *bytes = infile_peek(file, FXT_MOST_WORDS * FXT_WORD, &size, error);
	if (!bytes)
		return OUTCOME_FAILED;
	if (!size)
		return OUTCOME_END;
	for (size_t at = 0;;) {
		if (parser->take_run) {
			size_t taken = parser->take_run(parser, bytes + at, size - at);
			infile_skip(file, taken);
			at += taken;
		}
		struct cursor rest = cursor_over(bytes + at, size - at, "FXT record");
		uint64_t header = cursor_u64(&rest), length = record_bytes(header);
		if (!rest.overrun && !length)
			return skip_zeroes(file, error);
		if (!rest.overrun && fxt_bits(header, 0, 4) == FXT_LARGE)
			return skip_large_record(file, length, error);
		struct cursor body = cursor_slice(&rest, length - FXT_WORD);
		if (rest.overrun)
			return at ? OUTCOME_MORE : OUTCOME_CUT;
		if (!parser->take_record(parser, header, &body, error))
			return OUTCOME_FAILED;
		if (body.overrun)
			return OUTCOME_DAMAGED;
		infile_skip(file, length);
		at += length;
	}
}

static bool fxt_read(struct input *input, struct emitter *out, GError **error)
{
	struct infile *file = input_file(input);
	size_t size;
	const uint8_t *head = infile_peek(file, SNIFF_BYTES, &size, error);
	if (!head)
		return false;
	struct fxt_parser *parser = is_own(head, MIN(size, SNIFF_BYTES)) ?
					    fxt_own_parser_new(out, input_counter(input)) :
					    fxt_foreign_parser_new(out);
	enum outcome outcome = OUTCOME_MORE;
	while (outcome == OUTCOME_MORE && !out->error)
		outcome = take_window(parser, file, error);
	if (outcome != OUTCOME_FAILED && !out->error) {
		bool whole = parser->finish(parser) && outcome == OUTCOME_END;
		if (outcome == OUTCOME_DAMAGED)
			trace_warn(
				out->trace,
				"the trace is damaged at byte %" PRIu64
				"; it was read up to there. Copy or record it again to get the rest",
				infile_offset(file));
		else if (!whole && !infile_is_cut(file))
			trace_warn(
				out->trace,
				"the trace is cut short at byte %" PRIu64
				"; it was read up to the cut. Copy or record it again to get the rest",
				infile_offset(file));
	}
	parser->free(parser);
	return outcome != OUTCOME_FAILED;
}

const struct reader fxt_reader = {
	.name = "FXT",
	.sniff = fxt_sniff,
	.read = fxt_read,
};
