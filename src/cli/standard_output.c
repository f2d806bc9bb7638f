#include "cli/standard_output.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

static int first_errno;

bool stdout_is_named(const char *path)
{
	static const char *const names[] = { "-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1",
					     NULL };
	return g_strv_contains(names, path);
}

// The code alone does not tell: a missing file has it too.
bool stdout_reader_has_left(const char *path, const GError *failure)
{
	struct pollfd fd = { .fd = STDOUT_FILENO };
	return error_is(failure, ERROR_GONE) && stdout_is_named(path) && poll(&fd, 1, 0) > 0;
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
