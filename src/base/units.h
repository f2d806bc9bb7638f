// Durations and sizes as people write them.
#pragma once

#include <stdint.h>

#include "base/error.h"

// `500us`, `2 ms`, `1.5s`, `500µs`, `1m`, `0`. Fails with ERROR_USAGE.
bool duration_parse(const char *text, uint64_t *ns, GError **error);
// `4096`, `64k`, `4M`, `4MB`, `4MiB`, `1g`, in powers of 1024. Fails with ERROR_USAGE.
bool size_parse(const char *text, uint64_t *bytes, GError **error);

// Returned by value, so that `duration_text(ns).text` can stand in an argument list.
struct short_text {
	char text[32];
};

struct short_text duration_text(uint64_t ns); // 41.3 ms
struct short_text size_text(uint64_t bytes); // 16M, which size_parse() reads back
struct short_text count_text(uint64_t count); // 5,998
