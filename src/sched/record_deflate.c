// RFC 1951 has the codes, in sections 3.2.5 and 3.2.6.
#include "sched/record_deflate.h"

#include <glib.h>
#include <stdbool.h>
#include <string.h>

enum {
	WORD = 4,
	LONGEST_MATCH = 256, // And one byte before it.
	FARTHEST_MATCH = 1 << 15,
	END_OF_BLOCK = 256,
	HASH_BITS = 11,
	KEYS = 3,
	LONGEST_KEY = 64,
};

// Those of a switch, a wakeup, and a part of either.
static const size_t key_bytes[KEYS] = { LONGEST_KEY, 32, 8 };

struct bit_writer {
	uint8_t *at, *last; // A word may be stored at `last`.
	uint64_t bits;
	unsigned count;
	bool full;
};

static inline void put_bits(struct bit_writer *out, uint64_t bits, unsigned count)
{
	out->bits |= bits << out->count;
	out->count += count;
	memcpy(out->at, &out->bits, sizeof(out->bits));
	out->at += out->count / 8;
	out->bits >>= out->count & ~7u;
	out->count %= 8;
	if (G_UNLIKELY(out->at > out->last)) {
		out->at = out->last;
		out->full = true;
	}
}

// Codes go out from their highest bit.
static inline void put_code(struct bit_writer *out, uint32_t code, unsigned count)
{
	code = (code & 0x5555) << 1 | (code >> 1 & 0x5555);
	code = (code & 0x3333) << 2 | (code >> 2 & 0x3333);
	code = (code & 0x0f0f) << 4 | (code >> 4 & 0x0f0f);
	put_bits(out, GUINT16_SWAP_LE_BE(code) >> (16 - count), count);
}

static inline void put_literal(struct bit_writer *out, uint8_t byte)
{
	bool high = byte >= 144;
	put_code(out, byte + (high ? 0x190 - 144 : 0x30), 8 + high);
}

static inline unsigned top_bit(uint32_t number)
{
	return 31 - __builtin_clz(number);
}

static inline void put_match(struct bit_writer *out, uint32_t length, uint32_t distance)
{
	length -= 3;
	unsigned extra = top_bit(length | 4) - 2, symbol = 257 + 4 * extra + (length >> extra);
	if (symbol < 280)
		put_code(out, symbol - END_OF_BLOCK, 7);
	else
		put_code(out, symbol - 280 + 0xc0, 8);
	put_bits(out, length & ((1u << extra) - 1), extra);
	distance--;
	extra = top_bit(distance | 2) - 1;
	put_code(out, 2 * extra + (distance >> extra), 5);
	put_bits(out, distance & ((1u << extra) - 1), extra);
}

static inline uint64_t load(const uint8_t *at)
{
	uint64_t value;
	memcpy(&value, at, sizeof(value));
	return value;
}

// In whole words.
static inline size_t common_bytes(const uint8_t *a, const uint8_t *b, size_t most)
{
	size_t length = 0;
	for (; length + sizeof(uint64_t) <= most; length += sizeof(uint64_t)) {
		uint64_t difference = load(a + length) ^ load(b + length);
		if (difference)
			return length + ((uint32_t)difference ? 0 : WORD);
	}
	return length;
}

struct match {
	size_t length, from;
};

// Looks for each key where it was last seen, and notes it here. A longest key fits at `at`.
static inline struct match find_match(uint16_t seen[KEYS][1 << HASH_BITS], const uint8_t *content,
				      size_t size, size_t at)
{
	uint16_t earlier[KEYS];
	uint64_t hash = 0;
	size_t hashed = 0;
#pragma GCC unroll 3
	for (size_t key = KEYS; key--;) {
#pragma GCC unroll 4
		for (; hashed < key_bytes[key]; hashed += sizeof(hash))
			hash = (hash << 7 | hash >> 57) + load(content + at + hashed);
		uint16_t *slot =
			&seen[key][hash * UINT64_C(0x9e3779b97f4a7c15) >> (64 - HASH_BITS)];
		earlier[key] = *slot;
		*slot = at;
	}
	for (size_t key = 0; key < KEYS; key++) {
		size_t from = earlier[key];
		if (at - from - 1 >= FARTHEST_MATCH)
			continue;
		size_t length =
			common_bytes(content + from, content + at, MIN(size - at, LONGEST_MATCH));
		if (length >= key_bytes[key])
			return (struct match){ length, from };
	}
	return (struct match){ 0, 0 };
}

size_t record_deflate(const uint8_t *content, size_t size, uint8_t *packed, size_t room)
{
	g_assert(size <= RECORD_DEFLATE_MOST_BYTES);
	if (room < sizeof(uint64_t))
		return 0;
	uint16_t seen[KEYS][1 << HASH_BITS] = { 0 };
	struct bit_writer out = { packed, .last = packed + room - sizeof(uint64_t) };
	put_bits(&out, 1 | 1 << 1, 3); // The last block, with the fixed codes.
	size_t written = 0;
	for (size_t at = 0; at + LONGEST_KEY <= size && !out.full; at += WORD) {
		struct match match = find_match(seen, content, size, at);
		if (!match.length)
			continue;
		// The top byte of a time is nearly always zero.
		bool before =
			written < at && match.from && content[at - 1] == content[match.from - 1];
		while (written < at - before)
			put_literal(&out, content[written++]);
		put_match(&out, match.length + before, at - match.from);
		written = at += match.length; // The next word did not match, and is stepped over.
	}
	while (written < size && !out.full)
		put_literal(&out, content[written++]);
	put_code(&out, 0, 7); // The end of the block.
	return out.full ? 0 : out.at - packed + (out.count > 0);
}
