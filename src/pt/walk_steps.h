// The state of a walk, and its steps from block to block. They are the decoder's inner loop, so
// they are all here to be inlined into walk.c.
#pragma once

#include "pt/walk.h"

enum {
	RETURN_STACK = 64, // As deep as the hardware's.
	MAX_DIRECT_BRANCHES = 4096, // Between two packets; more means a loop that cannot end.
};

#define RARE __attribute__((noinline, cold))

#define MISMATCH "the trace does not fit the code"
#define MISSING "code that no file holds"
#define DAMAGED "damaged packets"

enum state {
	TRACING_OFF,
	FOLLOWING,
	SEEKING, // For an address in known code.
	STOPPED, // Until the next sync point.
};

// What the next FUP packet means.
enum fup_meaning {
	FUP_INTERRUPT,
	FUP_SYNC,
	FUP_NOTHING,
	FUP_TRANSACTION,
	FUP_ABORT,
};

struct walk {
	struct code_block *at; // Unless FOLLOWING, NULL.
	struct blocks *blocks;
	struct branch_list *list;
	uint64_t bits; // Conditions not yet used, the next one highest of the `bit_count`.
	unsigned bit_count;
	uint64_t time_ns, end_ns;
	bool timed; // `time_ns` is that of the branch in hand.
	bool counted; // Cycles were counted up to the packet in hand.
	uint64_t tick_ns; // Of the first MTC since the last branch packet, if there was one.
	uint32_t *next_reading; // Of the last branch while its time lasts; then `unwanted`.
	uint32_t unwanted;
	struct timing timing;
	const struct stream *stream;
	const struct segment *segment;
	enum state state;
	enum fup_meaning fup;
	uint64_t interrupted_at; // From a FUP that waits for its TIP.
	struct stint stint;
	unsigned return_top, return_count;
	struct code_block *calls[RETURN_STACK];
};

RARE static void grow(struct branch_list *list)
{
	list->capacity = MAX(2 * list->capacity, 1024);
	list->branches = g_renew(struct branch, list->branches, list->capacity);
}

static inline struct branch *add(struct walk *walk, enum branch_kind kind)
{
	struct branch_list *list = walk->list;
	if (G_UNLIKELY(list->count == list->capacity))
		grow(list);
	struct branch *branch = &list->branches[list->count++];
	*branch = (struct branch){ .time_ns = walk->time_ns, .kind = kind, .timed = walk->timed };
	walk->next_reading = &branch->next_reading_ns;
	return branch;
}

RARE static void give_up(struct walk *walk, enum state state, enum branch_kind kind,
			 const char *reason)
{
	add(walk, kind)->reason = reason;
	walk->at = NULL;
	walk->state = state;
	walk->bit_count = walk->return_count = 0;
	walk->interrupted_at = 0;
}

RARE static void fail(struct walk *walk, const char *reason)
{
	give_up(walk, STOPPED, BRANCH_ERROR, reason);
}

static inline void move(struct walk *walk, enum branch_kind kind, struct code_block *to,
			uint64_t return_address)
{
	if (G_UNLIKELY(!to)) {
		give_up(walk, SEEKING, BRANCH_ERROR, MISSING);
		return;
	}
	struct branch *branch = add(walk, kind);
	branch->address = to->address;
	branch->return_address = return_address;
	branch->place = to->place;
	walk->at = to;
}

static inline void jump(struct walk *walk, enum branch_kind kind, struct code_block *to)
{
	if (G_LIKELY(to && to->place == walk->at->place))
		walk->at = to;
	else
		move(walk, kind, to, 0);
}

static inline void call(struct walk *walk, struct code_block *to)
{
	walk->calls[walk->return_top++ % RETURN_STACK] = walk->at;
	walk->return_count += walk->return_count < RETURN_STACK;
	move(walk, BRANCH_CALL, to, walk->at->end);
}

static inline struct code_block *pop_call(struct walk *walk)
{
	if (!walk->return_count)
		return NULL;
	walk->return_count--;
	return walk->calls[--walk->return_top % RETURN_STACK];
}

static inline void take_direct(struct walk *walk)
{
	struct code_block *to = blocks_next(walk->blocks, walk->at, true);
	if (walk->at->kind == BLOCK_CALL)
		call(walk, to);
	else
		jump(walk, BRANCH_JUMP, to);
}

// Goes on to the first branch that needs a packet. False if the way is lost.
static inline bool reach_decision(struct walk *walk)
{
	for (unsigned count = 0; walk->at->kind < BLOCK_CONDITIONAL; count++) {
		take_direct(walk);
		if (G_UNLIKELY(count == MAX_DIRECT_BRANCHES))
			fail(walk, MISMATCH);
		if (G_UNLIKELY(!walk->at))
			return false;
	}
	return true;
}

static inline void reach_address(struct walk *walk, uint64_t address)
{
	for (unsigned count = 0;
	     walk->at && address - walk->at->address >= walk->at->end - walk->at->address;
	     count++) {
		if (walk->bit_count || walk->at->kind >= BLOCK_CONDITIONAL ||
		    count == MAX_DIRECT_BRANCHES)
			fail(walk, MISMATCH);
		else
			take_direct(walk);
	}
}
