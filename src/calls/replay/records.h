// Reads a journal record by record, from a file or as it comes through a conduit.
#pragma once

#include "base/conduit.h"
#include "base/cursor.h"
#include "calls/journal.h"

typedef struct records records_t;

// These borrow their arguments. `name` is for errors.
struct records *records_of_file(int fd, const char *name);
struct records *records_of_stream(struct conduit *stream, const char *name);
void records_free(struct records *records);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(records_t, records_free)

// The payload is aligned to 8 bytes, and lasts until the next call. At the end, be it in the
// middle of a record, `type` is 0.
bool records_next(struct records *records, uint32_t *type, struct cursor *payload, GError **error);
