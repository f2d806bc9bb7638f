// Included first by every unit test: cmocka, and helpers that all of them may need.
#pragma once

// clang-format off
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <cmocka.h>
// clang-format on

#include "trace/sink.h"

// Fails the test with the error's message.
#define assert_no_error(error) assert_string_equal((error) ? (error)->message : "", "")
void assert_error_has(const GError *error, const char *part);

// The path of a file in the public data beside the checkout. Skips the test if it is absent.
char *shared_data(const char *name);

// A copy that ends at an unmapped page, so that reading past it crashes. Lasts until the next.
const void *guarded_copy(const void *data, size_t size);

// A sink that keeps every event, with its own trace and emitter. Instants lose their arguments.
typedef struct collector {
	struct sink sink;
	struct trace *trace;
	struct emitter *emitter;
	GArray *events;
} collector_t;

struct collector *collector_new(void);
void collector_free(struct collector *collector);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(collector_t, collector_free)
