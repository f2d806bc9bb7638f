// What this machine lets this user do, found by trying it.
#pragma once

#include "base/error.h"

struct check {
	const char *key; // For JSON.
	const char *title;
	const char *purpose; // What it is needed for.
	// Fails with the reason, and the command that would help. May set a remark in either case.
	bool (*run)(const char **remark, GError **error);
};

// Ends with { 0 }. The checks fork, so run them before any thread exists.
extern const struct check checks[];
