#include "support.h"

#include <zlib.h>

#include "sched/record_deflate.h"

// Records of up to `longest` bytes, each one of `kinds` and with a header of its own.
static void fill(GRand *random, uint8_t *content, size_t size, int kinds, int longest)
{
	for (size_t at = 0; at < size;) {
		uint32_t kind = g_rand_int_range(random, 1, kinds + 1), word = g_rand_int(random);
		size_t end = MIN(size, at + 4 * (size_t)(2 + kind * 7 % (longest / 4)));
		for (word >>= 12; at < end; at += 4, word = kind = kind * 2654435761u + 1)
			memcpy(content + at, &word, MIN(4, size - at));
	}
}

// Returns the packed size.
static size_t check_with_zlib(const uint8_t *content, size_t size)
{
	static uint8_t packed[2 * RECORD_DEFLATE_MOST_BYTES], unpacked[RECORD_DEFLATE_MOST_BYTES];
	size_t packed_size =
		record_deflate(guarded_copy(content, size), size, packed, sizeof(packed));
	z_stream stream = { packed, packed_size, .next_out = unpacked,
			    .avail_out = sizeof(unpacked) };
	assert_int_equal(inflateInit2(&stream, -MAX_WBITS), Z_OK);
	assert_int_equal(inflate(&stream, Z_FINISH), Z_STREAM_END);
	assert_int_equal(stream.total_in, packed_size);
	assert_int_equal(stream.total_out, size);
	assert_memory_equal(unpacked, content, size);
	inflateEnd(&stream);
	return packed_size;
}

static void zlib_reads_every_length_and_distance(void **state)
{
	static uint8_t content[RECORD_DEFLATE_MOST_BYTES];
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	check_with_zlib(content, sizeof(content));
	for (int round = 0; round < 200; round++) {
		size_t size =
			round < 100 ? round : g_rand_int_range(random, 0, sizeof(content) + 1);
		fill(random, content, size, 1 << round % 11, 8 << round % 7);
		check_with_zlib(content, size);
	}
}

static void a_repeated_record_takes_a_few_bytes(void **state)
{
	static uint8_t content[RECORD_DEFLATE_MOST_BYTES];
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	fill(random, content, sizeof(content), 3, 128);
	assert_in_range(check_with_zlib(content, sizeof(content)), 1, sizeof(content) / 8);
}

static void too_little_room_is_not_overrun(void **state)
{
	uint8_t content[4096];
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	fill(random, content, sizeof(content), 1000, 64);
	for (size_t room = 1; room < 100; room++) {
		uint8_t *packed = (uint8_t *)guarded_copy(content, room);
		assert_int_equal(record_deflate(content, sizeof(content), packed, room), 0);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(zlib_reads_every_length_and_distance),
		cmocka_unit_test(a_repeated_record_takes_a_few_bytes),
		cmocka_unit_test(too_little_room_is_not_overrun),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
