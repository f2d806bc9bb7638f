// The one GError domain. A message names the cause and, where there is one, the remedy.
#pragma once

#include <glib.h>
#include <stdbool.h>

#define REARVIEW_ERROR (g_quark_from_static_string("rearview"))

enum error_code {
	ERROR_FAILED,
	ERROR_USAGE, // The command line is wrong.
	ERROR_DAMAGED, // Input bytes break their format.
	ERROR_UNSUPPORTED, // This machine, kernel or program cannot do it.
	ERROR_DENIED, // It takes a privilege or a setting.
	ERROR_GONE, // The process or file no longer exists.
	ERROR_UNHEARD, // The reader of an output has left.
};

// Sets the error and yields false, for `return fail_with(...)`.
#define fail_with(error, code, ...) (g_set_error(error, REARVIEW_ERROR, code, __VA_ARGS__), false)

// The same after a failed system call: adds errno's text and takes the code from errno.
#define fail_errno(error, ...) (error_set_errno(error, __VA_ARGS__), false)
void error_set_errno(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);

static inline bool error_is(const GError *error, enum error_code code)
{
	return g_error_matches(error, REARVIEW_ERROR, code);
}
