// The places, functions and frames of one file of samples, as functions of a trace.
#pragma once

#include "base/cursor.h"
#include "sample/layout.h"
#include "source/source.h"
#include "symbols/address_names.h"

typedef struct sample_tables sample_tables_t;

// `directory` holds the file. `perf_map`, which may be NULL, overrides the saved names.
struct sample_tables *sample_tables_new(const struct decode_job *job, const char *directory,
					const struct address_names *perf_map);
void sample_tables_free(struct sample_tables *tables);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(sample_tables_t, sample_tables_free)

// Takes a TAG_PLACE, TAG_FUNCTION or TAG_FRAME record, whose bytes must last. A bad one overruns.
void sample_tables_add(struct sample_tables *tables, enum layout_tag tag, struct cursor *record);

// The stack of the trace that a frame, with the calls inlined at it, makes on top of `parent`.
// NO_STACK if there is no such frame.
uint32_t sample_tables_push(struct sample_tables *tables, uint32_t parent, uint64_t number);
// Whether the frame stands for others that could not be found.
bool sample_tables_is_mark(const struct sample_tables *tables, uint64_t number);
