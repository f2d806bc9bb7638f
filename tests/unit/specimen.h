// A library made from assembly text, loaded into this process and patched here, with a ring.
#pragma once

#include <ucontext.h>

#include "calls/image.h"
#include "calls/ring.h"
#include "symbols/module.h"

enum {
	SPECIMEN_FIRST_ID = 16,
	SPECIMEN_RING_BYTES = 1 << 20,
};

typedef struct specimen {
	char *path;
	void *handle;
	uint64_t bias;
	struct module *module;
	const struct module_function *functions;
	size_t count;
	struct plan *plan;
	struct image *image;
	uint8_t *area;
	size_t area_size;
	struct ring_header *ring; // GS points here.
} specimen_t;

// The text is in Intel syntax. Skips the test if there is no assembler.
struct specimen *specimen_new(const char *assembly);
void specimen_free(struct specimen *specimen);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(specimen_t, specimen_free)

size_t specimen_index(const struct specimen *specimen, const char *name);
void *specimen_function(const struct specimen *specimen, size_t index);

// Restores the text, then makes an image and maps its area. Fills in the bias and first id.
void specimen_prepare(struct specimen *specimen, struct image_options options);
// Writes the edits, and frees them. With a `seed`, only those of a random half of the pages.
void specimen_edit(struct specimen *specimen, GArray *edits, uint32_t seed);
// Both of these in one.
void specimen_patch(struct specimen *specimen, struct image_options options);
void specimen_restore(struct specimen *specimen);

const struct ring_slot *specimen_slots(const struct specimen *specimen, size_t *count);
const struct watch_slot *specimen_watch_slots(const struct specimen *specimen, size_t *count);

// Called after each instruction of a stepped call. It may change the registers.
typedef void stepper(ucontext_t *context, void *data);

// Every general register but rsp goes in and comes out, in the order of `push`'s opcodes.
void specimen_call(const void *function, uint64_t registers[static 16], stepper *step, void *data);

// image_leave() for a context that a signal has interrupted.
enum image_outcome specimen_leave(const struct specimen *specimen, ucontext_t *context,
				  const bool *dropped);
