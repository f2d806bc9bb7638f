// The instructions and functions behind a recording's mappings. Thread-safe.
#pragma once

#include "pt/binaries.h"
#include "pt/place.h"
#include "pt/pt_history.h"

typedef struct pt_code pt_code_t;

// `binaries` must outlive it, and is not to be used meanwhile by another thread.
struct pt_code *code_new(struct binaries *binaries);
void code_free(struct pt_code *code);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(pt_code_t, code_free)

// The file that a region maps, with its load bias. NULL if it has none, or none is found.
struct module *code_module(struct pt_code *code, const struct region *region, uint64_t *bias);

struct code_span {
	const uint8_t *bytes; // From the address asked for.
	size_t size;
	size_t own_size; // How many of the addresses from there on belong to `place`.
	struct place *place; // Lasts as long as the code.
};

// `region` may be NULL. False if the instructions are not to be had; binaries_warn() says why.
bool code_at(struct pt_code *code, const struct region *region, uint64_t address,
	     struct code_span *span);
