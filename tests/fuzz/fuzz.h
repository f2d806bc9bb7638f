// Included by every libFuzzer target. scripts/fuzz builds and runs them.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "trace/sink.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// The path of a file that holds the data, until the next call.
const char *fuzz_file(const uint8_t *data, size_t size);

// A folder that lasts as long as the fuzzer, and a way to put a file at a path within it.
const char *fuzz_folder(void);
void fuzz_save(const char *name, const uint8_t *data, size_t size);

// A sink that aborts on an event which points outside the tables of `trace`, since no consumer
// checks for that. It lasts until the next call.
struct sink *fuzz_sink(const struct trace *trace);
