// The walk is driven by packets, and goes no further than the last one proves: an interrupt may
// come anywhere. So a direct call is listed when the packet after it is read, but takes its time
// from the packet before.
#include "pt/walk.h"

#include "pt/packets.h"
#include "pt/walk_steps.h"

static inline uint64_t clock_ns(const struct walk *walk)
{
	return MIN(timing_now_ns(&walk->timing), walk->end_ns);
}

// Moves the time to that of the packet in hand.
static inline void read_clock(struct walk *walk)
{
	uint64_t before_ns = walk->time_ns, now_ns = clock_ns(walk);
	uint64_t next_ns = MIN(walk->tick_ns, now_ns);
	bool later = now_ns > before_ns;
	*walk->next_reading = later ? MIN(MAX(next_ns, before_ns + 1) - before_ns, UINT32_MAX) : 0;
	walk->next_reading = later ? &walk->unwanted : walk->next_reading;
	walk->time_ns = MAX(before_ns, now_ns);
	walk->timed = walk->counted;
	walk->counted = false;
	walk->tick_ns = UINT64_MAX;
}

// `may_switch` says that another thread may have the CPU by now.
static void begin_run(struct walk *walk, bool may_switch)
{
	const struct pt_history *history = walk->blocks->history;
	if (may_switch && walk->stream->cpu >= 0)
		walk->stint = pt_history_stint(history, walk->stream->cpu, walk->time_ns);
	int32_t tid = walk->stint.tid == NO_TID ? walk->stream->tid : walk->stint.tid;
	struct run run = { walk->time_ns, pt_history_pid(history, tid), tid, walk->list->count };
	g_array_append_val(walk->list->runs, run);
	blocks_enter(walk->blocks, run.pid, walk->time_ns);
}

static void note_frequency(struct walk *walk)
{
	if (walk->at && walk->timing.megahertz)
		add(walk, BRANCH_FREQUENCY)->megahertz = walk->timing.megahertz;
}

// Picks up the trail at an address, as the first thing that a packet proves.
RARE static void arrive(struct walk *walk, enum branch_kind kind, uint64_t address)
{
	read_clock(walk);
	walk->fup = FUP_INTERRUPT;
	bool may_switch =
		kind == BRANCH_RESUME || walk->state != SEEKING || walk->stream->tid == NO_TID;
	if ((may_switch && walk->time_ns >= walk->stint.end_ns) ||
	    walk->time_ns >= walk->blocks->view.end_ns)
		begin_run(walk, may_switch);
	struct code_block *to = blocks_at(walk->blocks, address);
	if (to) {
		walk->state = FOLLOWING;
		move(walk, kind, to, 0);
		note_frequency(walk);
	} else if (address_in_kernel(address)) {
		// The kernel gives back the stack that it was handed, so that much is still known.
		if (walk->state != SEEKING)
			add(walk, BRANCH_PAUSE);
		walk->state = SEEKING;
	} else {
		give_up(walk, SEEKING, BRANCH_ERROR, MISSING);
	}
}

static inline void use_bit(struct walk *walk)
{
	struct code_block *at = walk->at;
	bool taken = walk->bits >> --walk->bit_count & 1;
	if (at->kind == BLOCK_CONDITIONAL) {
		jump(walk, BRANCH_JUMP, blocks_next(walk->blocks, at, taken));
	} else if (G_UNLIKELY(!taken)) {
		fail(walk, MISMATCH);
	} else {
		struct code_block *caller = pop_call(walk);
		if (G_LIKELY(caller))
			move(walk, BRANCH_RETURN, blocks_next(walk->blocks, caller, false), 0);
		else
			give_up(walk, SEEKING, BRANCH_ERROR, "a return whose call was not seen");
	}
	walk->timed = false;
}

// Uses up the conditions that only lead from one to the next within a function, as most do.
static inline void pass_conditions(struct walk *walk)
{
	struct code_block *at = walk->at;
	unsigned count = walk->bit_count;
	for (struct code_block *next; count && (next = at->inner[walk->bits >> (count - 1) & 1]);
	     count--)
		at = next;
	walk->timed &= count == walk->bit_count;
	walk->at = at;
	walk->bit_count = count;
}

static inline void use_bits(struct walk *walk)
{
	// The hardware may hold a TIP back until after later conditions.
	if (!reach_decision(walk) || walk->at->kind > BLOCK_RETURN)
		return;
	read_clock(walk);
	for (pass_conditions(walk); walk->bit_count; pass_conditions(walk)) {
		if (!reach_decision(walk) || walk->at->kind > BLOCK_RETURN)
			return;
		use_bit(walk);
		if (!walk->at)
			return;
	}
}

RARE static void enter_kernel(struct walk *walk, uint64_t address, uint64_t back, bool is_syscall)
{
	struct code_block *to = blocks_at(walk->blocks, address);
	if (to || !address_in_kernel(address)) {
		move(walk, BRANCH_ENTER_KERNEL, to, back);
		return;
	}
	add(walk, is_syscall ? BRANCH_SYSCALL : BRANCH_PAUSE)->return_address = back;
	walk->at = NULL;
	walk->state = SEEKING;
}

RARE static void catch_up_with_history(struct walk *walk)
{
	// Only a trace of the whole CPU runs on through the scheduler.
	bool switches = walk->time_ns >= walk->stint.end_ns && walk->stream->tid == NO_TID &&
			address_in_kernel(walk->at->address);
	if (switches)
		add(walk, BRANCH_PAUSE);
	if (switches || walk->time_ns >= walk->blocks->view.end_ns)
		begin_run(walk, switches);
	if (switches)
		move(walk, BRANCH_RESUME, walk->at, 0);
}

static inline void follow_tip(struct walk *walk, uint64_t address)
{
	if (walk->at && !walk->interrupted_at)
		reach_decision(walk);
	if (G_UNLIKELY(!walk->at)) {
		if (walk->state == SEEKING)
			arrive(walk, BRANCH_SYNC, address);
		else if (walk->state == TRACING_OFF)
			fail(walk, DAMAGED);
		return;
	}
	read_clock(walk);
	if (G_UNLIKELY(walk->time_ns >= MIN(walk->stint.end_ns, walk->blocks->view.end_ns)))
		catch_up_with_history(walk);
	struct code_block *at = walk->at;
	if (G_UNLIKELY(walk->interrupted_at)) {
		if (walk->fup == FUP_ABORT)
			move(walk, BRANCH_ABORT, blocks_at(walk->blocks, address), 0);
		else
			enter_kernel(walk, address, walk->interrupted_at, false);
		walk->interrupted_at = 0;
		walk->fup = FUP_INTERRUPT;
	} else if (at->kind == BLOCK_RETURN) {
		pop_call(walk);
		move(walk, BRANCH_RETURN, blocks_at(walk->blocks, address), 0);
	} else if (at->kind == BLOCK_INDIRECT_CALL) {
		call(walk, blocks_at(walk->blocks, address));
	} else if (at->kind == BLOCK_INDIRECT_JUMP) {
		jump(walk, BRANCH_INDIRECT, blocks_at(walk->blocks, address));
	} else if (at->kind == BLOCK_SYSCALL || at->kind == BLOCK_INTERRUPT) {
		enter_kernel(walk, address, at->end, at->kind == BLOCK_SYSCALL);
	} else if (at->kind == BLOCK_LEAVE_KERNEL) {
		move(walk, BRANCH_LEAVE_KERNEL, blocks_at(walk->blocks, address), 0);
	} else {
		fail(walk, MISMATCH);
	}
	walk->timed = false;
	if (G_UNLIKELY(walk->bit_count) && walk->at)
		use_bits(walk);
}

// `address` is where control went, if an address filter stopped the trace; otherwise 0.
static void follow_disable(struct walk *walk, uint64_t address)
{
	for (unsigned count = 0; walk->at && !walk->interrupted_at && count < MAX_DIRECT_BRANCHES &&
				 walk->at->kind < BLOCK_CONDITIONAL && walk->at->target != address;
	     count++)
		take_direct(walk);
	if (walk->bit_count)
		fail(walk, MISMATCH);
	if (walk->at) {
		read_clock(walk);
		uint8_t kind = walk->interrupted_at ? BLOCK_INTERRUPT : walk->at->kind;
		if (kind == BLOCK_RETURN)
			pop_call(walk);
		if (kind == BLOCK_RETURN || kind == BLOCK_LEAVE_KERNEL)
			add(walk, kind == BLOCK_RETURN ? BRANCH_RETURN : BRANCH_LEAVE_KERNEL);
		add(walk, kind == BLOCK_SYSCALL ? BRANCH_SYSCALL : BRANCH_PAUSE)->return_address =
			walk->interrupted_at ?: walk->at->end;
	}
	if (walk->state != STOPPED)
		walk->state = TRACING_OFF;
	walk->at = NULL;
	walk->interrupted_at = 0;
	walk->fup = FUP_INTERRUPT;
}

static void follow_fup(struct walk *walk, uint64_t address)
{
	enum fup_meaning meaning = walk->fup;
	if (meaning != FUP_ABORT || !walk->at)
		walk->fup = FUP_INTERRUPT;
	if (meaning == FUP_SYNC) {
		arrive(walk, BRANCH_SYNC, address);
		return;
	}
	reach_address(walk, address);
	if (walk->at && meaning == FUP_TRANSACTION)
		add(walk, BRANCH_TRANSACTION);
	else if (walk->at && meaning != FUP_NOTHING)
		walk->interrupted_at = address;
}

static void follow_tsc(struct walk *walk, uint64_t packet_tsc)
{
	uint64_t tsc = timing_widen(packet_tsc, walk->segment->tsc);
	if (tsc < walk->segment->tsc || tsc > walk->segment->end_tsc)
		fail(walk, DAMAGED);
	timing_set_tsc(&walk->timing, tsc);
}

static inline void follow_cycles(struct walk *walk, uint64_t cycles)
{
	timing_count(&walk->timing, cycles);
	walk->counted |= cycles > 0;
}

static inline void follow_mtc(struct walk *walk, uint8_t mtc)
{
	timing_tick(&walk->timing, mtc);
	walk->tick_ns = MIN(walk->tick_ns, clock_ns(walk));
	walk->counted = false;
}

static inline void follow_tnt(struct walk *walk, uint64_t bits, unsigned count)
{
	if (G_UNLIKELY(walk->bit_count || walk->interrupted_at)) {
		fail(walk, MISMATCH);
	} else if (G_LIKELY(walk->at && count)) {
		walk->bits = bits;
		walk->bit_count = count;
		use_bits(walk);
	}
}

RARE static void follow_any(struct walk *walk, struct pt_packet packet)
{
	switch (packet.type) {
	case ppt_tnt_8:
	case ppt_tnt_64:
		follow_tnt(walk, packet.payload.tnt.payload, packet.payload.tnt.bit_size);
		break;
	case ppt_tip:
		follow_tip(walk, packet.payload.ip.ip);
		break;
	case ppt_mtc:
		follow_mtc(walk, packet.payload.mtc.ctc);
		break;
	case ppt_tip_pge:
		if (walk->at)
			fail(walk, DAMAGED);
		else
			arrive(walk, BRANCH_RESUME, packet.payload.ip.ip);
		break;
	case ppt_tip_pgd:
		follow_disable(walk, packet.payload.ip.ip);
		break;
	case ppt_fup:
		follow_fup(walk, packet.payload.ip.ip);
		break;
	case ppt_ovf:
		// Some CPUs drop the FUP that should follow, so any address will do.
		give_up(walk, SEEKING, BRANCH_LOST, "the CPU's trace buffer overflowed");
		walk->fup = FUP_SYNC;
		break;
	case ppt_mode:
		if (packet.payload.mode.leaf == pt_mol_tsx && walk->at) {
			struct pt_packet_mode_tsx tsx = packet.payload.mode.bits.tsx;
			walk->fup = tsx.abrt ? FUP_ABORT : tsx.intx ? FUP_TRANSACTION : FUP_NOTHING;
		}
		break;
	case ppt_ptw:
	case ppt_exstop:
		if (packet.type == ppt_ptw ? packet.payload.ptw.ip : packet.payload.exstop.ip)
			walk->fup = FUP_NOTHING;
		break;
	case ppt_cyc:
		follow_cycles(walk, packet.payload.cyc.value);
		break;
	case ppt_tsc:
		follow_tsc(walk, packet.payload.tsc.tsc);
		break;
	case ppt_tma:
		timing_align(&walk->timing, packet.payload.tma);
		break;
	case ppt_cbr:
		timing_set_ratio(&walk->timing, packet.payload.cbr.ratio);
		note_frequency(walk);
		break;
	default:
		break;
	}
	walk->timed = false;
}

// The packets of the sync point only describe the state. The segment has their address.
static void follow_header(struct walk *walk, struct packets *packets)
{
	struct pt_packet packet = { 0 };
	while (packet.type != ppt_psbend && packet.type != ppt_ovf &&
	       !packets_next(packets, &packet))
		if (packet.type == ppt_tsc || packet.type == ppt_tma || packet.type == ppt_cbr ||
		    packet.type == ppt_mtc)
			follow_any(walk, packet);
	if (walk->state == STOPPED)
		return;
	if (packet.type == ppt_ovf)
		follow_any(walk, packet);
	else if (walk->segment->ip)
		arrive(walk, BRANCH_SYNC, walk->segment->ip);
}

static inline bool follow_common(struct walk *walk, struct packets *packets)
{
	follow_cycles(walk, packets_take_cycles(packets));
	uint64_t bits;
	unsigned count;
	uint8_t mtc;
	if (packets_take_tnt(packets, &bits, &count))
		follow_tnt(walk, bits, count);
	else if (packets_take_tip(packets))
		follow_tip(walk, packets->ip);
	else if (packets_take_mtc(packets, &mtc))
		follow_mtc(walk, mtc);
	else
		return packets_take_padding(packets);
	return true;
}

__attribute__((flatten, noinline)) static void follow_packets(struct walk *walk,
							      struct packets *packets)
{
	while (walk->state != STOPPED) {
		if (G_LIKELY(packets_are_plenty(packets) && follow_common(walk, packets)))
			continue;
		struct pt_packet packet;
		int status = packets_next(packets, &packet);
		if (status == -pte_eos)
			return;
		if (status)
			fail(walk, DAMAGED);
		else
			follow_any(walk, packet);
	}
}

void walk_segment(const struct stream *stream, const struct segment *segment,
		  const struct timing_settings *settings, struct blocks *blocks,
		  struct branch_list *list)
{
	struct walk walk = {
		.blocks = blocks,
		.list = list,
		.time_ns = timing_ns(settings, segment->tsc),
		.tick_ns = UINT64_MAX,
		.next_reading = &walk.unwanted,
		.end_ns = timing_ns(settings, segment->end_tsc),
		.timing = { .settings = settings },
		.stream = stream,
		.segment = segment,
		.stint = { 0, UINT64_MAX, NO_TID },
	};
	timing_set_tsc(&walk.timing, segment->tsc);
	begin_run(&walk, true);
	struct packets packets;
	packets_init(&packets, segment->data, segment->size);
	follow_header(&walk, &packets);
	follow_packets(&walk, &packets);
	packets_clear(&packets);
	if (segment->end_ip && !walk.interrupted_at)
		reach_address(&walk, segment->end_ip);
	if (segment->damaged_end)
		fail(&walk, DAMAGED);
}
