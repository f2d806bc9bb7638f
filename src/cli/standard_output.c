#include "cli/standard_output.h"

#include <errno.h>
#include <stdio.h>

static int first_errno;

bool stdout_is_named(const char *path)
{
	static const char *const names[] = { "-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1",
					     NULL };
	return g_strv_contains(names, path);
}

bool stdout_reader_has_left(const char *path, const GError *failure)
{
	return error_is(failure, ERROR_UNHEARD) && stdout_is_named(path);
}

void stdout_flush(void)
{
	if ((fflush(stdout) != 0 || ferror(stdout)) && !first_errno)
		first_errno = errno ?: EIO;
}

bool stdout_finish(GError **error)
{
	stdout_flush();
	errno = first_errno;
	return !errno || errno == EPIPE || fail_errno(error, "cannot write the results");
}
