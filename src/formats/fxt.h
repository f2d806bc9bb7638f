// The Fuchsia trace format, and what rearview adds to it. docs/formats.md has the layout.
//
// Calls are ordinary FXT spans. Everything else is written twice: exactly, in raw blobs that
// other tools skip, and as a picture of itself for Perfetto, which our own reader skips.
#pragma once

#include <stdint.h>

#define FXT_MAGIC UINT64_C(0x0016547846040010)

enum {
	FXT_LAYOUT_VERSION = 1, // Of our blobs.
	FXT_WORD = 8,
	FXT_MOST_WORDS = 4095,
	FXT_MOST_BLOB_BYTES = (FXT_MOST_WORDS - 1) * FXT_WORD,
	FXT_MOST_STRING_BYTES = 32000,
	FXT_MOST_ARGS = 15,
	FXT_STRINGS = 0x8000, // Indexes lie below. A reference with this bit is an inline length.
	FXT_THREADS = 256, // Index 0 means inline.
};

enum fxt_record_type {
	FXT_METADATA = 0,
	FXT_INITIALIZATION = 1,
	FXT_STRING = 2,
	FXT_THREAD = 3,
	FXT_EVENT = 4,
	FXT_BLOB = 5,
	FXT_KERNEL_OBJECT = 7,
	FXT_SCHEDULING = 8,
	FXT_LOG = 9,
	FXT_LARGE = 15,
};

enum fxt_event_type {
	FXT_INSTANT = 0,
	FXT_COUNTER = 1,
	FXT_BEGIN = 2,
	FXT_END = 3,
	FXT_COMPLETE = 4,
	FXT_ASYNC_BEGIN = 5,
	FXT_ASYNC_END = 7,
};

enum fxt_arg_type {
	FXT_ARG_NULL,
	FXT_ARG_INT32,
	FXT_ARG_UINT32,
	FXT_ARG_INT64,
	FXT_ARG_UINT64,
	FXT_ARG_DOUBLE,
	FXT_ARG_STRING,
	FXT_ARG_POINTER,
	FXT_ARG_KOID,
	FXT_ARG_BOOL,
};

enum {
	FXT_BLOB_RAW = 1,
	FXT_BLOB_PERFETTO = 3,
	FXT_OBJECT_PROCESS = 1,
	FXT_OBJECT_THREAD = 2,
};

// Strings with a fixed index in our files. The numbers are part of the layout.
enum fxt_name {
	// Of blobs.
	FXT_NAME_LAYOUT = 1,
	FXT_NAME_PART,
	FXT_NAME_FUNCTION,
	FXT_NAME_THREAD,
	FXT_NAME_PROCESS,
	FXT_NAME_STACKS,
	FXT_NAME_NAME,
	FXT_NAME_BINDING,
	FXT_NAME_EVENT,
	FXT_NAME_NOTES,
	FXT_NAME_FINISH,
	// Of a span's arguments, in the order of the bits of enum event_flag.
	FXT_NAME_INFERRED,
	FXT_NAME_ESTIMATED,
	FXT_NAME_UNFINISHED,
	FXT_NAME_CONTINUED,
	// The category of spans that only picture samples, and their innermost one off a CPU.
	FXT_NAME_SAMPLED,
	FXT_NAME_OFF_CPU,
	FXT_NAME_SCHEDULER, // Of a blob.
	FXT_NAME_COUNT,
	FXT_FIRST_FREE_STRING = 64,
};

#define FXT_LAYOUT_NAME "rearview"

static inline uint64_t fxt_bits(uint64_t word, unsigned first, unsigned count)
{
	return word >> first & ((UINT64_C(1) << count) - 1);
}

static inline uint64_t fxt_header(enum fxt_record_type type, uint64_t words)
{
	return type | words << 4;
}

// Without its thread, category and name.
static inline uint64_t fxt_event_header(enum fxt_event_type type, uint64_t words)
{
	return fxt_header(FXT_EVENT, words) | (uint64_t)type << 16;
}

// A string record for index 0, which readers must ignore.
#define FXT_FILLER fxt_header(FXT_STRING, 1)
