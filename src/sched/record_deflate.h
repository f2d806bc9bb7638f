// Deflate for ring-buffer pages, in which most records repeat an earlier one but for their time.
//
// A general compressor breaks such a record into several short matches, which are slow to find and
// slow to unpack. This looks at whole words only, and tries the length of a record first.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
	RECORD_DEFLATE_MOST_BYTES = 1 << 16
};

// Writes one final block with the fixed codes, and returns its size; 0 if it needs more `room`.
size_t record_deflate(const uint8_t *content, size_t size, uint8_t *packed, size_t room);
