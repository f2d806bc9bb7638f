// Text from programs and files, which may hold any bytes, made fit to show.
#pragma once

#include <glib.h>
#include <jansson.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

// Valid UTF-8: each stray byte becomes `\xNN`, so that different names stay different.
char *text_valid(const char *text);
// The same, with control characters escaped too, for one line of a terminal.
char *text_printable(const char *text);
// A JSON string of text_valid(). NULL gives "".
json_t *text_json(const char *text);

// The length of the byte order mark with which some editors begin a file: 3, or 0 without one.
size_t text_mark_length(const char *text, size_t size);
// The length of the first line, and in `next` where the second begins: after LF, CRLF or CR.
size_t text_line_length(const char *text, size_t size, size_t *next);

// Up to `most` of the NULL-terminated `names` that are close to `wanted`, best first and joined
// by commas, for "did you mean". NULL if none is close.
char *text_suggest(const char *wanted, const char *const *names, size_t most);
