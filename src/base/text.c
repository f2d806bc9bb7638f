#include "base/text.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum {
	LONGEST_COMPARED = 128
};

// Those that embed, override or isolate a direction would reorder the rest of the line.
static bool is_control(gunichar c)
{
	return g_unichar_iscntrl(c) || (c >= 0x202a && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
}

static char *escape(const char *text, bool controls)
{
	GString *out = g_string_sized_new(strlen(text));
	while (*text) {
		gunichar c = g_utf8_get_char_validated(text, -1);
		if ((int32_t)c < 0 || (controls && is_control(c))) {
			g_string_append_printf(out, "\\x%02x", (unsigned char)*text++);
		} else {
			g_string_append_unichar(out, c);
			text = g_utf8_next_char(text);
		}
	}
	return g_string_free(out, false);
}

char *text_valid(const char *text)
{
	return escape(text, false);
}

char *text_printable(const char *text)
{
	return escape(text, true);
}

json_t *text_json(const char *text)
{
	g_autofree char *valid = text_valid(text ? text : "");
	return json_string(valid);
}

size_t text_mark_length(const char *text, size_t size)
{
	return size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

size_t text_line_length(const char *text, size_t size, size_t *next)
{
	enum {
		STRIDE = 256 // Keeps the search for one ending from running far past the other.
	};
	for (size_t at = 0; at < size; at += STRIDE) {
		size_t span = MIN(STRIDE, size - at);
		const char *feed = memchr(text + at, '\n', span);
		const char *end =
			memchr(text + at, '\r', feed ? (size_t)(feed - text) - at : span) ?: feed;
		if (!end)
			continue;
		size_t length = end - text;
		*next = length + 1 + (*end == '\r' && length + 1 < size && end[1] == '\n');
		return length;
	}
	return *next = size;
}

// Edits that turn `a` into `b`, ignoring case. Both are at most LONGEST_COMPARED long.
static size_t edit_distance(const char *a, const char *b)
{
	size_t row[LONGEST_COMPARED + 1], length = strlen(b);
	for (size_t j = 0; j <= length; j++)
		row[j] = j;
	for (; *a; a++) {
		size_t diagonal = row[0]++;
		for (size_t j = 1; j <= length; j++) {
			size_t swap = diagonal + (g_ascii_tolower(*a) != g_ascii_tolower(b[j - 1]));
			diagonal = row[j];
			row[j] = MIN(swap, MIN(row[j], row[j - 1]) + 1);
		}
	}
	return row[length];
}

struct suggestion {
	const char *name;
	size_t distance;
};

static int compare_suggestions(const void *left, const void *right)
{
	const struct suggestion *a = left, *b = right;
	if (a->distance != b->distance)
		return a->distance < b->distance ? -1 : 1;
	return strcmp(a->name, b->name);
}

char *text_suggest(const char *wanted, const char *const *names, size_t most)
{
	size_t length = strlen(wanted), near = MAX(2, length / 3);
	g_autoptr(GArray) found = g_array_new(false, false, sizeof(struct suggestion));
	for (; *names && length <= LONGEST_COMPARED; names++) {
		size_t other = strlen(*names);
		struct suggestion s = { *names, SIZE_MAX };
		if (other <= LONGEST_COMPARED && other <= length + near && length <= other + near)
			s.distance = edit_distance(wanted, *names);
		if (s.distance > near && length >= 3 && strcasestr(*names, wanted))
			s.distance = near + other;
		else if (s.distance > near)
			continue;
		g_array_append_val(found, s);
	}
	g_array_sort(found, compare_suggestions);
	GString *out = g_string_new(NULL);
	const char *previous = "";
	for (size_t i = 0; i < found->len && most; i++) {
		const char *name = g_array_index(found, struct suggestion, i).name;
		if (strcmp(name, previous) != 0) {
			g_string_append_printf(out, "%s%s", out->len ? ", " : "", name);
			most--;
		}
		previous = name;
	}
	return g_string_free(out, out->len == 0);
}
