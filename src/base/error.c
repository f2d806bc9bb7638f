#include "base/error.h"

#include <errno.h>

static enum error_code code_of(int number)
{
	if (number == EPERM || number == EACCES)
		return ERROR_DENIED;
	if (number == ESRCH || number == ENOENT || number == EPIPE)
		return ERROR_GONE;
	if (number == ENOSYS || number == EOPNOTSUPP)
		return ERROR_UNSUPPORTED;
	return ERROR_FAILED;
}

void error_set_errno(GError **error, const char *format, ...)
{
	int number = errno;
	va_list args;
	va_start(args, format);
	g_autofree char *what = g_strdup_vprintf(format, args);
	va_end(args);
	g_set_error(error, REARVIEW_ERROR, code_of(number), "%s: %s", what, g_strerror(number));
	errno = number;
}
