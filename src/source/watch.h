// A place in a program, or a signal, that a source reports as watch events.
#pragma once

#include "symbols/pattern.h"

enum watch_kind {
	WATCH_FUNCTION,
	WATCH_ADDRESS,
	WATCH_LINE,
	WATCH_SIGNAL, // Has no places: a source reports signals through source_host.signal.
};

typedef struct watch {
	enum watch_kind kind;
	char *text; // As the user wrote it, for messages.
	bool exits; // Report the function's exits too, where that can be done.
	bool needs_exits; // Without them the watch is of no use, and the user must hear so.
	bool optional; // One of several alternatives: it may well match nothing.
	struct pattern *pattern; // A function.
	char *module; // Of an address or a line, or NULL. An address is else in the main program.
	uint64_t address; // At link time.
	char *file;
	uint32_t line;
	int signal;
} watch_t;

// `NAME`, `symbol:NAME`, `addr:HEX`, `line:FILE:LINE[:COLUMN]`, each perhaps with `@MODULE`; or
// `signal:SIGNAL`. Fails with ERROR_USAGE.
struct watch *watch_parse(const char *text, GError **error);
void watch_free(struct watch *watch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(watch_t, watch_free)

// The NAME of a function, without prefix or module. Otherwise NULL.
const char *watch_function_name(const struct watch *watch);

struct watch_place {
	uint64_t address; // At link time. With WATCH_FUNCTION, the start of `function`.
	const struct module_function *function; // Holds the address. Never NULL.
	enum match_kind match; // Never MATCH_COLD.
	// With WATCH_LINE, as in struct line_place.
	uint32_t line;
	bool scattered;
};

// An array of struct watch_place in address order, often empty. `is_main` says that the module is
// its process's main program. Thread-safe.
GArray *watch_resolve(const struct watch *watch, struct module *module, bool is_main);

// SIGPIPE, or a number for a signal with no name.
char *signal_name(int number);
