// The instructions of one function and its cold parts, and the stages that turn them into windows.
#pragma once

#include "calls/x86_64/atlas.h"

// A depth is the number of bytes on the stack below the return address, or one of these.
enum {
	DEPTH_UNKNOWN = INT32_MIN,
	DEPTH_FRAMED = INT32_MAX, // Not zero.
};

enum step_mark {
	STEP_FIRST = 1 << 0, // Of its piece.
	STEP_PINNED = 1 << 1,
	STEP_BRANCHED = 1 << 2,
	STEP_FIXED = 1 << 3,
	// These must be in a window.
	STEP_SITE = 1 << 4,
	STEP_LOOP = 1 << 5, // It jumps to the entry, and must not pass the entry's probe.
	STEP_SOURCE = 1 << 6, // It jumps into a window.

	STEP_OPENS_PART =
		1 << 7, // It starts a cold part, to which only branches are known to lead.
};

struct step {
	uint32_t offset;
	int32_t depth; // Before it runs.
	struct instruction op;
	uint8_t marks;
	uint8_t padding; // Bytes after it that never run. They are no steps.
};

// Reused from one function to the next.
struct body {
	struct atlas *atlas;
	uint32_t function;
	uint32_t facts; // Those of its pieces together.
	GArray *steps; // Piece by piece, the function's own first.
	size_t entry; // The step that the entry's probe precedes.
	bool unreached; // Some of it has no known way in, and may be data.
	GArray *sites;
	GArray *windows;
	GArray *ways; // Private to cover.c.
};

void body_init(struct body *body, struct atlas *atlas);
void body_clear(struct body *body);

static inline struct step *body_step(const struct body *body, size_t index)
{
	return &g_array_index(body->steps, struct step, index);
}

static inline int64_t body_target(const struct body *body, const struct step *step)
{
	return instruction_target(body->atlas->text, step->offset, step->op);
}

bool body_holds(const struct body *body, int64_t offset);
// The step at exactly this offset, or NULL.
struct step *body_find(const struct body *body, int64_t offset);

// Each stage returns why the function cannot be traced in full, or REASON_NONE.
enum reason body_decode(struct body *body, uint32_t function);
enum reason depth_measure(struct body *body);
// These add to `sites`.
void sites_add_entry(struct body *body, enum site_kind kind);
void sites_add_point(struct body *body, uint32_t offset);
enum reason sites_add_exits(struct body *body);

// The depth after a step that runs on.
int32_t depth_after(const struct body *body, const struct step *step);

// Chooses `windows` that hold all the sites. No hop starts at a bit of `no_hops`, nor anywhere if
// that is NULL. On failure, returns the step that fits no window.
const struct step *cover_sites(struct body *body, const bitmap *no_hops);
