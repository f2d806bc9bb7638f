// What is known about a whole module before any window is chosen. Above all that is each address
// that control can arrive at, since no jump may cover one. Knowing too many is safe.
//
// The steps, in order: sweep.c decodes everything; references.c follows tables, pointers and
// landing pads; kinship.c joins cold parts to their owners.
#pragma once

#include <stdatomic.h>

#include "base/parallel.h"
#include "calls/plan_data.h"
#include "calls/x86_64/instruction.h"

// One bit for each byte of the text, and one for its end. Any thread may set bits.
typedef _Atomic uint64_t bitmap;

static inline bool bit_test(const bitmap *bits, uint32_t offset)
{
	return atomic_load_explicit(&bits[offset / 64], memory_order_relaxed) >> offset % 64 & 1;
}

// At least 25 bits from `offset` on, of a bitmap that no thread changes any more.
static inline uint32_t bits_from(const bitmap *bits, uint32_t offset)
{
	uint32_t word;
	memcpy(&word, (const uint8_t *)bits + offset / 8, sizeof(word));
	return word >> offset % 8;
}

static inline void bit_set(bitmap *bits, uint32_t offset)
{
	atomic_fetch_or_explicit(&bits[offset / 64], UINT64_C(1) << offset % 64,
				 memory_order_relaxed);
}

static inline bitmap *bitmap_new(const struct text *text)
{
	return g_malloc0_n(text->size / 64 + 2, sizeof(bitmap));
}

void bit_set_range(bitmap *bits, uint32_t start, uint32_t end);
// Whether any bit from `start` up to `end` is set.
bool bit_any(const bitmap *bits, uint32_t start, uint32_t end);

enum piece_fact {
	PIECE_BROKEN = 1 << 0, // Not all of it decodes.
	PIECE_ODD_STACK = 1 << 1,
	PIECE_SIGNAL_RETURN = 1 << 2,
	PIECE_READ = 1 << 3, // An instruction reads or writes its bytes.
	PIECE_IN_FRAME = 1 << 4, // Its unwind data says that it starts with a frame in place.
	PIECE_RED_ZONE = 1 << 5, // It, or code that it is joined to by a jump, uses the red zone.
	PIECE_FLAGS_OUT = 1 << 6, // Flags may be read after it returns.
	PIECE_TABLE = 1 << 7, // A table of offsets leads into it.
	PIECE_LABEL_TABLE = 1 << 8, // One whose offsets count from a label.
	PIECE_LOOSE_LABEL = 1 << 9, // Code takes an address within it that no data holds.
	PIECE_USES_GS = 1 << 10,
	PIECE_FLAGS_IN = 1 << 11, // It reads flags before it sets them.
	PIECE_FLAGS_BACK = 1 << 12, // It reads those that a callee has left.
	PIECE_LENDS = 1 << 13, // It is understood well enough to be given windows for others' sake.
};

// One entry of the function table: a function or a cold part.
struct piece {
	uint32_t start, end; // Empty if it is not within the text.
	uint32_t limit; // Where the next one starts, or the section ends.
	_Atomic uint32_t facts;
	const uint16_t *shapes; // Of its instructions in order, which spares decoding them again.
};

static inline bool piece_holds(const struct piece *piece, int64_t offset)
{
	return offset >= piece->start && offset < piece->end;
}

enum edge_kind {
	EDGE_JUMP,
	EDGE_BRANCH,
	EDGE_TABLE, // A guess: scanning may have run past the end of the table.
	EDGE_CALL_FOR_FLAGS, // The caller reads flags afterwards.
	EDGE_RETURN_FOR_FLAGS, // The same, to the place after the call.
	EDGE_ADDRESS, // Any address that is taken. `to` may be outside the text.
	EDGE_ACCESS,
};

struct edge {
	int64_t to;
	uint32_t from; // A piece, or NO_FUNCTION for code between them.
	uint8_t kind;
};

// Pieces are worked on in batches, each by one thread, so the result never depends on timing.
struct batch {
	uint32_t first, end;
	GArray *transfers; // struct edge, between pieces.
	GArray *references; // struct edge: addresses and accesses, those of a piece together.
	uint16_t *shapes;
};

typedef struct atlas {
	struct module *module;
	const struct text *text;
	const struct module_function *functions;
	struct verdict *verdicts;
	struct piece *pieces;
	uint32_t piece_count;
	struct batch *batches;
	uint32_t batch_count;
	int64_t arch_prctl; // The offset of libc's wrapper, or -1.
	bool imports_arch_prctl;
	// Some of the code passes flags into or out of a call, and who is in between is unknown.
	bool passes_flags;

	bitmap *starts; // Of instructions.
	bitmap *branched; // A direct jump within the same piece leads here.
	bitmap *pinned; // Control arrives here other than by that, by running on or by a return.
	bitmap *called;
	bitmap *stored; // Data holds this address.
	bitmap *taken; // Code takes this address, or a table of its own function has it.
	bitmap *spare; // Padding that never runs.
} atlas_t;

struct atlas *atlas_new(struct plan *plan);
void atlas_free(struct atlas *atlas);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(atlas_t, atlas_free)

// Calls `work` with the index of each batch, on all CPUs if the module is large.
static inline void atlas_each_batch(const struct atlas *atlas,
				    void (*work)(void *context, size_t index), void *context)
{
	parallel_run(atlas->batch_count, atlas->batch_count / 4, work, context);
}

// The piece that holds the offset, or NO_FUNCTION.
uint32_t atlas_piece_at(const struct atlas *atlas, int64_t offset);

static inline bool atlas_is_target(const struct atlas *atlas, uint32_t offset)
{
	return bit_test(atlas->pinned, offset) || bit_test(atlas->branched, offset);
}

// Whether control can arrive within the instruction, as when a jump skips a `lock` prefix.
static inline bool atlas_is_split(const struct atlas *atlas, uint32_t offset, uint32_t length)
{
	return bit_any(atlas->pinned, offset + 1, offset + length) ||
	       bit_any(atlas->branched, offset + 1, offset + length);
}

void sweep_text(struct atlas *atlas);
void references_follow(struct atlas *atlas);
void kinship_settle(struct atlas *atlas);
