// Packets and times from real hardware.
#include "support.h"

#include "perf/auxtrace.h"
#include "pt/packets.h"

struct census {
	size_t packets, conditions, tips, cycles, ticks;
};

// Reads with libipt, and checks that the fast functions say the same of every packet they take.
static void take_census(const uint8_t *data, size_t size, struct census *census)
{
	struct packets slow;
	packets_init(&slow, data, size);
	while (slow.at < slow.end) {
		struct packets fast = slow;
		const uint8_t *start = slow.at;
		struct pt_packet packet;
		assert_int_equal(packets_next(&slow, &packet), 0);
		bool is_tnt = packet.type == ppt_tnt_8 || packet.type == ppt_tnt_64;
		census->packets++;
		census->conditions += is_tnt ? packet.payload.tnt.bit_size : 0;
		census->tips += packet.type == ppt_tip;
		census->cycles += packet.type == ppt_cyc;
		census->ticks += packet.type == ppt_mtc;
		if (!packets_are_plenty(&fast))
			continue;
		uint64_t bits, cycles = packets_take_cycles(&fast);
		unsigned count;
		uint8_t mtc;
		if (fast.at != start) {
			assert_int_equal(cycles, packet.payload.cyc.value);
		} else if (packets_take_tnt(&fast, &bits, &count)) {
			assert_int_equal(count, packet.payload.tnt.bit_size);
			assert_int_equal(bits, 1 << count | packet.payload.tnt.payload);
		} else if (packets_take_tip(&fast)) {
			assert_int_equal(fast.ip, packet.payload.ip.ip);
		} else if (packets_take_mtc(&fast, &mtc)) {
			assert_int_equal(mtc, packet.payload.mtc.ctc);
		} else if (!packets_take_padding(&fast)) {
			assert_int_not_equal(packet.type, ppt_tnt_8);
			continue;
		}
		assert_ptr_equal(fast.at, slow.at);
	}
	packets_clear(&slow);
}

static GMappedFile *map_shared(const char *name)
{
	g_autofree char *path = shared_data(name);
	return g_mapped_file_new(path, false, NULL);
}

static void add_record(struct perf_file *file, struct perf_file_record *record, void *aux)
{
	auxtrace_add(aux, file, record);
}

static void test_every_packet_of_a_recording_is_in_a_segment(void **state)
{
	g_autoptr(GMappedFile) bytes = map_shared("quipper/perf.data.intel_pt-4.14");
	g_autoptr(perf_file_t) file = perf_file_new((uint8_t *)g_mapped_file_get_contents(bytes),
						    g_mapped_file_get_length(bytes), NULL);
	struct auxtrace aux;
	auxtrace_init(&aux);
	assert_true(perf_file_visit(file, add_record, &aux));
	assert_int_equal(aux.timing.mtc_shift, 3);
	g_autoptr(GPtrArray) streams = auxtrace_streams(&aux, NULL);
	assert_int_equal(streams->len, 2);
	struct census census = { 0 };
	for (size_t i = 0; i < streams->len; i++) {
		const GArray *segments = ((struct stream *)streams->pdata[i])->segments;
		for (size_t j = 0; j < segments->len; j++) {
			struct segment segment = g_array_index(segments, struct segment, j);
			assert_false(segment.follows_loss || segment.damaged_end);
			take_census(segment.data, segment.size, &census);
		}
	}
	assert_int_equal(census.packets, 105109);
	assert_int_equal(census.conditions, 377248);
	assert_int_equal(census.tips, 12039);
	auxtrace_clear(&aux);
}

static void test_counted_cycles_arrive_at_the_next_tick(void **state)
{
	g_autoptr(GMappedFile) file = map_shared("dynamorio/pt.bin");
	size_t size = g_mapped_file_get_length(file);
	const uint8_t *data = guarded_copy(g_mapped_file_get_contents(file), size);
	struct census census = { 0 };
	take_census(data, size, &census);
	assert_int_equal(census.cycles, 545);
	assert_int_equal(census.ticks, 538);
	assert_int_equal(census.conditions + census.tips, 0);

	struct timing_settings settings = {
		18444502336406842448u, 581029125, 31, 3, { 308, 2 }, 37
	};
	struct timing timing = { .settings = &settings };
	struct packets packets;
	packets_init(&packets, data, size);
	size_t agreeing = 0;
	for (struct pt_packet packet; !packets_next(&packets, &packet);) {
		uint64_t counted_ns = timing_now_ns(&timing);
		if (packet.type == ppt_tsc)
			timing_set_tsc(&timing, packet.payload.tsc.tsc);
		if (packet.type == ppt_tma)
			timing_align(&timing, packet.payload.tma);
		if (packet.type == ppt_cbr)
			timing_set_ratio(&timing, packet.payload.cbr.ratio);
		if (packet.type == ppt_cyc)
			timing_count(&timing, packet.payload.cyc.value);
		if (packet.type == ppt_mtc) {
			timing_tick(&timing, packet.payload.mtc.ctc);
			agreeing += timing_now_ns(&timing) - counted_ns + 5 <= 10;
		}
	}
	packets_clear(&packets);
	assert_in_range(agreeing, 530, 538); // To within 5 of the 333 ns between ticks.
	assert_in_range(timing.megahertz, 1195, 1200);
}

static void test_a_sync_point_is_not_mistaken_for_the_bytes_before_it(void **state)
{
	const char bytes[] =
		"\x2d\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x19";
	assert_int_equal(packets_find_sync(guarded_copy(bytes, 20), 20), 3);
	assert_int_equal(packets_find_sync(guarded_copy(bytes, 16), 16), 16);
}

static void test_a_tsc_beyond_a_packets_bits(void **state)
{
	uint64_t lap = UINT64_C(1) << 56;
	assert_int_equal(timing_widen(5, 3 * lap - 10), 3 * lap + 5);
	assert_int_equal(timing_widen(lap - 10, 3 * lap + 5), 3 * lap - 10);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_every_packet_of_a_recording_is_in_a_segment),
		cmocka_unit_test(test_counted_cycles_arrive_at_the_next_tick),
		cmocka_unit_test(test_a_sync_point_is_not_mistaken_for_the_bytes_before_it),
		cmocka_unit_test(test_a_tsc_beyond_a_packets_bits),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
