// Walks streams that libipt encodes, with libipt's block decoder as the oracle.
#include "support.h"

#include <glib/gstdio.h>

#include "pt/walk.h"

enum {
	BASE = 0x400000,
	SLOT = 8, // Each instruction has one, and ends where it ends.
	SLOTS = 512,
};

enum instruction {
	NOP,
	CONDITION,
	JUMP,
	CALL,
	INDIRECT_CALL,
	INDIRECT_JUMP,
	RETURN,
	KINDS
};

static uint8_t image[SLOTS * SLOT], bytes[1 << 18];
static struct {
	enum instruction kind;
	size_t target;
} program[SLOTS];
static struct pt_config config;
static struct pt_encoder *encoder;

static uint64_t address_of(size_t slot)
{
	return BASE + slot * SLOT;
}

static void assemble(size_t slot, enum instruction kind, size_t target)
{
	static const char *const opcodes[KINDS] = { "",		"\x0f\x84", "\xe9", "\xe8",
						    "\xff\xd0", "\xff\xe0", "\xc3" };
	program[slot].kind = kind;
	program[slot].target = target;
	uint8_t *end = image + (slot + 1) * SLOT;
	memset(end - SLOT, 0x90, SLOT);
	if (kind >= CONDITION && kind <= CALL) {
		int32_t distance = (int32_t)(target - slot - 1) * SLOT;
		end -= sizeof(distance);
		memcpy(end, &distance, sizeof(distance));
	}
	for (size_t i = strlen(opcodes[kind]); i-- > 0;)
		*--end = opcodes[kind][i];
}

#define PUT(...) assert_true(pt_enc_next(encoder, &(struct pt_packet){ __VA_ARGS__ }) > 0)

static void put_ip(enum pt_packet_type type, uint64_t ip)
{
	PUT(.type = type, .payload.ip = { ip ? pt_ipc_sext_48 : pt_ipc_suppressed, ip });
}

static void put_sync(uint64_t tsc, uint64_t ip)
{
	PUT(.type = ppt_psb);
	PUT(.type = ppt_tsc, .payload.tsc = { tsc });
	PUT(.type = ppt_mode, .payload.mode = { pt_mol_exec, .bits.exec = { .csl = 1 } });
	put_ip(ppt_fup, ip);
	PUT(.type = ppt_psbend);
}

static int start(void **state)
{
	pt_config_init(&config);
	config.begin = bytes;
	config.end = bytes + sizeof(bytes);
	encoder = pt_alloc_encoder(&config);
	return 0;
}

// Ends the stream, and gives each branch to `describe`.
static char *walk(void (*describe)(GString *text, const struct branch *branch))
{
	uint64_t size;
	pt_enc_get_offset(encoder, &size);
	pt_free_encoder(encoder);
	config.end = bytes + size;
	struct pt_history *history = pt_history_new();
	struct region region = { 0, BASE, address_of(SLOTS), .pid = 1, .path = "", .image = image };
	pt_history_add_region(history, &region);
	pt_history_seal(history, false);
	g_autoptr(binaries_t) binaries = binaries_new(NULL, NULL, NULL);
	g_autoptr(pt_code_t) code = code_new(binaries);
	struct blocks *blocks = blocks_new(history, code);
	struct stream *stream = stream_new(
		-1, 1, &(struct buffer){ .data = guarded_copy(bytes, size), .size = size }, 1);
	struct branch_list list = { .runs = g_array_new(false, false, sizeof(struct run)) };
	for (size_t i = 0; i < stream->segments->len; i++)
		walk_segment(stream, &g_array_index(stream->segments, struct segment, i),
			     &(struct timing_settings){ .multiplier = 1 }, blocks, &list);
	GString *text = g_string_new("");
	for (size_t i = 0; i < list.count; i++)
		describe(text, &list.branches[i]);
	g_free(list.branches);
	g_array_unref(list.runs);
	stream_free(stream);
	blocks_free(blocks);
	pt_history_free(history);
	return g_string_free(text, false);
}

static void describe_calls(GString *text, const struct branch *branch)
{
	assert_int_not_equal(branch->kind, BRANCH_ERROR);
	if (branch->kind == BRANCH_CALL || branch->kind == BRANCH_RETURN)
		g_string_append_printf(text, "%c%lx ", branch->kind == BRANCH_CALL ? '+' : '-',
				       branch->address);
}

static char *calls_by_libipt(void)
{
	config.flags.variant.block.end_on_call = 1;
	struct pt_block_decoder *decoder = pt_blk_alloc_decoder(&config);
	// The block decoder reads only from sections, which come from files.
	g_autofree char *path = NULL;
	g_close(g_file_open_tmp(NULL, &path, NULL), NULL);
	g_file_set_contents(path, (char *)image, sizeof(image), NULL);
	pt_image_add_file(pt_blk_get_image(decoder), path, 0, sizeof(image), NULL, BASE);
	GString *text = g_string_new("");
	enum pt_insn_class last = ptic_other;
	int status = pt_blk_sync_forward(decoder);
	while (status >= 0) {
		struct pt_event event;
		struct pt_block block = { 0 };
		status = status & pts_event_pending ? pt_blk_event(decoder, &event, sizeof(event)) :
						      pt_blk_next(decoder, &block, sizeof(block));
		if (block.ninsn && (last == ptic_call || last == ptic_return))
			g_string_append_printf(text, "%c%lx ", last == ptic_call ? '+' : '-',
					       block.ip);
		last = block.ninsn ? block.iclass : last;
	}
	assert_int_equal(status, -pte_eos);
	pt_blk_free_decoder(decoder);
	g_unlink(path);
	return g_string_free(text, false);
}

static struct pt_packet_tnt conditions;

static void flush_conditions(void)
{
	if (conditions.bit_size)
		PUT(.type = conditions.bit_size > 6 ? ppt_tnt_64 : ppt_tnt_8,
		    .payload.tnt = conditions);
	conditions = (struct pt_packet_tnt){ 0 };
}

static void put_condition(bool taken)
{
	conditions.payload = conditions.payload << 1 | taken;
	if (++conditions.bit_size == 47)
		flush_conditions();
}

static size_t put_indirect(GRand *random)
{
	size_t target = g_rand_int_range(random, 0, SLOTS);
	flush_conditions();
	put_ip(ppt_tip, address_of(target));
	return target;
}

static void run_randomly(GRand *random)
{
	size_t slot = 0, depth = 0, known = 0, returns[64] = { 0 };
	put_sync(1, BASE);
	for (int step = 1; step < 20000 || program[slot].kind != INDIRECT_JUMP; step++) {
		enum instruction kind = program[slot].kind;
		size_t target = program[slot++].target;
		if (kind == CALL || kind == INDIRECT_CALL) {
			returns[depth++ % 64] = slot;
			known = MIN(known + 1, 64);
		}
		if (kind == CONDITION) {
			bool taken = g_rand_boolean(random);
			put_condition(taken);
			slot = taken ? target : slot;
		} else if (kind == RETURN && known) {
			put_condition(true);
			known--;
			slot = returns[--depth % 64];
		} else if (kind != NOP) {
			slot = kind >= INDIRECT_CALL ? put_indirect(random) : target;
		}
		if (step % 1500 == 0) {
			flush_conditions();
			put_sync(step, address_of(slot));
			known = 0;
		}
	}
	flush_conditions();
	put_ip(ppt_tip_pgd, 0);
}

static void test_random_programs(void **state)
{
	for (uint32_t seed = 0; seed < 10; seed++) {
		g_autoptr(GRand) random = g_rand_new_with_seed(seed);
		// Only conditions lead backwards, so that no loop runs without packets.
		for (int slot = 0; slot < SLOTS - 2; slot++) {
			enum instruction kind = g_rand_int_range(random, 0, KINDS);
			assemble(slot, kind,
				 g_rand_int_range(random, kind == CONDITION ? 0 : slot + 2, SLOTS));
		}
		assemble(SLOTS - 2, INDIRECT_JUMP, 0);
		assemble(SLOTS - 1, INDIRECT_JUMP, 0);
		start(state);
		run_randomly(random);
		g_autofree char *ours = walk(describe_calls), *theirs = calls_by_libipt();
		assert_true(strlen(ours) > 10000);
		assert_string_equal(ours, theirs);
	}
}

static void describe_kinds(GString *text, const struct branch *branch)
{
	static const char *const names[BRANCH_FREQUENCY + 1] = {
		[BRANCH_CALL] = "call",		[BRANCH_RETURN] = "return",
		[BRANCH_PAUSE] = "pause",	[BRANCH_RESUME] = "resume",
		[BRANCH_TRANSACTION] = "begin", [BRANCH_ABORT] = "abort",
		[BRANCH_ERROR] = "error",	[BRANCH_SYNC] = "sync",
	};
	if (names[branch->kind])
		g_string_append_printf(text, "%s ", names[branch->kind]);
}

static void assert_walk(const char *expected)
{
	g_autofree char *found = walk(describe_kinds);
	assert_string_equal(found, expected);
}

static int start_with_one_call(void **state)
{
	assemble(0, NOP, 0);
	assemble(1, CALL, 4);
	assemble(2, INDIRECT_JUMP, 0);
	assemble(3, JUMP, 3);
	assemble(4, RETURN, 0);
	start(state);
	put_sync(1, BASE);
	return 0;
}

static void test_a_transaction_aborts(void **state)
{
	PUT(.type = ppt_mode, .payload.mode = { pt_mol_tsx, .bits.tsx = { .intx = 1 } });
	put_ip(ppt_fup, BASE);
	PUT(.type = ppt_mode, .payload.mode = { pt_mol_tsx, .bits.tsx = { .abrt = 1 } });
	put_ip(ppt_fup, address_of(4));
	put_ip(ppt_tip, address_of(2));
	put_ip(ppt_tip_pgd, 0);
	assert_walk("sync begin call abort pause ");
}

static void test_the_address_of_a_ptwrite_is_no_interrupt(void **state)
{
	PUT(.type = ppt_ptw, .payload.ptw = { .ip = 1 });
	put_ip(ppt_fup, address_of(4));
	put_condition(true);
	flush_conditions();
	assert_walk("sync call return ");
}

static void test_an_address_filter_stops_at_a_direct_call(void **state)
{
	put_ip(ppt_tip_pgd, address_of(4));
	put_ip(ppt_tip_pge, address_of(2));
	assert_walk("sync pause resume ");
}

static void test_an_endless_loop_and_missing_code_are_errors(void **state)
{
	put_ip(ppt_tip, BASE - 1);
	put_ip(ppt_tip, address_of(3));
	put_ip(ppt_tip, BASE);
	put_sync(2, BASE);
	assert_walk("sync call error sync error sync ");
}

static void test_an_address_in_a_sync_point_before_tracing_starts(void **state)
{
	put_ip(ppt_tip_pge, address_of(1));
	put_condition(true);
	flush_conditions();
	assert_walk("resume call return ");
}

static void test_an_overflow_without_its_address(void **state)
{
	PUT(.type = ppt_ovf);
	put_ip(ppt_tip, BASE);
	put_ip(ppt_fup, address_of(4));
	put_ip(ppt_tip_pgd, 0);
	assert_walk("sync sync call pause ");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_random_programs),
		cmocka_unit_test_setup(test_an_address_in_a_sync_point_before_tracing_starts,
				       start_with_one_call),
		cmocka_unit_test_setup(test_an_overflow_without_its_address, start_with_one_call),
		cmocka_unit_test_setup(test_a_transaction_aborts, start_with_one_call),
		cmocka_unit_test_setup(test_the_address_of_a_ptwrite_is_no_interrupt,
				       start_with_one_call),
		cmocka_unit_test_setup(test_an_address_filter_stops_at_a_direct_call,
				       start_with_one_call),
		cmocka_unit_test_setup(test_an_endless_loop_and_missing_code_are_errors,
				       start_with_one_call),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
