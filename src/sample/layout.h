// The file that sampling leaves in a snapshot: a magic, a 32-bit version, then records, each a
// tag byte, a 32-bit size and that many bytes. Numbers in records are ULEB128; text ends in NUL.
// Places, functions and frames are each numbered from zero in the order of their records.
#pragma once

#include <glib.h>
#include <stdint.h>
#include <string.h>

#define LAYOUT_FILE "samples"
#define LAYOUT_MAGIC "rvsample"

enum {
	LAYOUT_VERSION = 1,
	LAYOUT_MOST_FRAMES = 4096, // In one stack.
	LAYOUT_MOST_REPEATS = 1000, // Samples that one entry stands for.
};

enum layout_tag {
	// pid, tid, then entries: time since the entry before, flags, count and, unless it is a
	// loss, how many outer frames of the stack before stay, how many follow, and those.
	TAG_BLOCK = 1,
	TAG_THREAD, // pid, tid, name.
	TAG_PLACE, // enum place_kind, and the JSON of module_save() or "".
	TAG_FUNCTION, // name, symbol, module.
	TAG_FRAME, // place, address, function.
	TAG_FACTS, // JSON: the trace's note `sampling`, without the counts.
	TAG_WARNING, // Text.
};

enum entry_flag {
	ENTRY_OFF_CPU = 1 << 0,
	ENTRY_LOST = 1 << 1, // The count is of lost samples; 0 if it is not known.
};

enum place_kind {
	PLACE_MARK, // Its addresses are enum frame_mark.
	PLACE_KERNEL,
	PLACE_MODULE,
	PLACE_UNREADABLE, // A file that could not be opened. Its addresses are offsets in it.
	PLACE_GENERATED,
};

enum frame_mark {
	MARK_TRUNCATED, // Stands for the outer frames that could not be found.
	MARK_UNKNOWN,
	MARK_EXEC, // The kernel is loading the program, which has no stack yet.
};

static inline void layout_number(GString *bytes, uint64_t number)
{
	for (; number >= 0x80; number >>= 7)
		g_string_append_c(bytes, (char)(number | 0x80));
	g_string_append_c(bytes, (char)number);
}

static inline void layout_text(GString *bytes, const char *text)
{
	g_string_append_len(bytes, text, strlen(text) + 1);
}

// Returns what layout_end() needs.
static inline size_t layout_begin(GString *bytes, enum layout_tag tag)
{
	g_string_append_c(bytes, tag);
	return g_string_append_len(bytes, "\0\0\0", sizeof(uint32_t))->len;
}

static inline void layout_end(GString *bytes, size_t begin)
{
	uint32_t size = bytes->len - begin;
	memcpy(bytes->str + begin - sizeof(size), &size, sizeof(size));
}

static inline void layout_text_record(GString *bytes, enum layout_tag tag, const char *text)
{
	size_t begin = layout_begin(bytes, tag);
	layout_text(bytes, text);
	layout_end(bytes, begin);
}
