// What a plan consists of. Private to the planner, its cache and images.
//
// An offset counts from the start of the module's text.
#pragma once

#include "calls/plan.h"
#include "calls/plan_text.h"

#define NO_FUNCTION UINT32_MAX

enum reason {
	REASON_NONE,
	// Whole modules.
	REASON_GO,
	REASON_TEXT_RELOCATIONS,
	REASON_VDSO,
	REASON_SELF_PATCH,
	REASON_NO_TEXT,
	// Excluded.
	REASON_LOADER,
	REASON_UNNAMED_IN_LIBC,
	// Parts.
	REASON_PLT,
	REASON_COLD,
	// Skipped.
	REASON_STACK,
	REASON_SIGNAL_RETURN,
	REASON_RSEQ,
	REASON_SELF_CHECK,
	REASON_V8,
	REASON_OVERLAP,
	REASON_UNDECODABLE,
	REASON_DATA,
	REASON_NO_ROOM_AT_ENTRY,
	REASON_NO_ROOM_AT_LOOP,
	// Entry only.
	REASON_NO_ROOM_AT_EXIT,
	REASON_COMPUTED_JUMP,
	REASON_UNREACHED,
	REASON_SHARED_FRAME,
	REASON_INNER_ENTRY,
	REASON_COUNT
};

enum plan_state reason_state(enum reason reason);

struct verdict {
	uint32_t owner;
	uint32_t next_part; // Links an owner's cold parts; NO_FUNCTION ends the list.
	uint32_t reason;
};

// In the order in which the probes of one instruction run.
enum site_kind {
	SITE_AT_LOADER,
	SITE_AT_ENTRY,
	SITE_AT_POINT,
	SITE_AT_EXIT, // A return or a jump; if it is conditional, only when it is taken.
	SITE_AT_UNSURE_EXIT, // An indirect jump, if its target is outside the function.
	SITE_AFTER_END, // Control runs on into the next function.
};

enum site_care {
	CARE_FLAGS = 1, // The flags may be live.
	CARE_RED_ZONE = 2, // So may the 128 bytes below the stack pointer.
};

struct site {
	uint32_t offset; // Of the instruction.
	uint8_t kind;
	uint8_t care;
	bool into_middle; // An exit by a direct jump into the middle of another function.
	uint8_t unused;
};

// How control gets from the text to a window's trampoline.
enum window_kind {
	WINDOW_JUMP, // By a jump of five bytes, which may reach into padding after the window.
	WINDOW_HOP, // By a jump of two bytes to an island that holds the longer one.
	WINDOW_CALL, // It ends in a call, and becomes one with the same return address.
	WINDOW_BYPASSED, // It does not: only moved branches lead there, and the text stays.
};

enum {
	JUMP_BYTES = 5,
	HOP_BYTES = 2,
	WINDOW_MAX_BYTES = 40,
	CALL_WINDOW_MAX_BYTES = 12,
};

struct window {
	uint32_t offset;
	uint32_t function; // The owner of the code.
	uint32_t island;
	uint32_t host; // The function whose window holds the island; NO_FUNCTION for padding.
	uint8_t length;
	uint8_t kind;
	uint16_t unused;
};

// How many bytes at the start of a window are overwritten.
static inline uint32_t window_edit_bytes(const struct window *window)
{
	const uint32_t bytes[] = { [WINDOW_JUMP] = JUMP_BYTES,
				   [WINDOW_HOP] = HOP_BYTES,
				   [WINDOW_CALL] = window->length,
				   [WINDOW_BYPASSED] = 0 };
	return bytes[window->kind];
}

struct plan {
	struct module *module;
	struct text text;
	enum reason refusal;
	bool uses_gs;
	size_t function_count;
	struct verdict *verdicts;
	GArray *windows; // In order of offset, none overlapping.
	GArray *sites; // In order of offset, then kind. Each lies in a window.
	const struct site *loader_site; // One of them, or NULL.
};

// The index of the first window that ends after `offset`, or of the first site at or after it.
size_t plan_window_from(const struct plan *plan, uint32_t offset);
size_t plan_site_from(const struct plan *plan, uint32_t offset);

static inline const struct window *plan_window(const struct plan *plan, size_t index)
{
	return &g_array_index(plan->windows, struct window, index);
}

// The first site from `site` on that does not lie before the window.
static inline size_t plan_skip_sites(const struct plan *plan, size_t site,
				     const struct window *window)
{
	while (site < plan->sites->len &&
	       g_array_index(plan->sites, struct site, site).offset < window->offset)
		site++;
	return site;
}

// The site of a point, given its address in the file; or NULL.
const struct site *plan_point_site(const struct plan *plan, uint64_t address);
