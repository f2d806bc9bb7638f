#include "base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

void fd_close(int *fd)
{
	int number = errno;
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
	errno = number;
}

bool fd_write(int fd, const void *data, size_t size, const char *name, GError **error)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = write(fd, (const char *)data + done, size - done);
		if (count >= 0)
			done += count;
		else if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)
			return fail_with(error, ERROR_FAILED,
					 "cannot write %s: %s; %s, or choose another place", name,
					 g_strerror(errno),
					 errno == EFBIG ? "raise `ulimit -f`" : "free some space");
		else if (errno != EINTR)
			return fail_errno(error, "cannot write %s", name);
	}
	return true;
}

ssize_t fd_read(int fd, void *data, size_t size, const char *name, GError **error)
{
	size_t done = 0;
	while (done < size) {
		ssize_t count = read(fd, (char *)data + done, size - done);
		if (count == 0)
			break;
		if (count > 0) {
			done += count;
		} else if (errno != EINTR) {
			error_set_errno(error, "cannot read %s", name);
			return -1;
		}
	}
	return done;
}

char *file_text(const char *path_format, ...)
{
	va_list args;
	va_start(args, path_format);
	g_autofree char *path = g_strdup_vprintf(path_format, args);
	va_end(args);
	g_auto(scoped_fd) fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return NULL;
	g_autoptr(GString) text = g_string_new(NULL);
	char chunk[8192];
	ssize_t count;
	do {
		count = fd_read(fd, chunk, sizeof(chunk), path, NULL);
		if (count < 0)
			return NULL;
		g_string_append_len(text, chunk, count);
	} while (count == sizeof(chunk));
	return g_strchomp(g_string_free(g_steal_pointer(&text), false));
}

int scratch_file(GError **error)
{
	g_autofree char *path = g_build_filename(g_get_tmp_dir(), "rearview-XXXXXX", NULL);
	int fd = g_mkstemp_full(path, O_RDWR | O_CLOEXEC, 0600);
	if (fd < 0)
		error_set_errno(error, "cannot make a temporary file in %s (TMPDIR)",
				g_get_tmp_dir());
	else
		unlink(path);
	return fd;
}
