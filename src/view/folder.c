#include "view/folder.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/io.h"

char *folder_resolve(const char *path, GError **error)
{
	g_autofree char *inside = g_strconcat(path, "/.", NULL); // So that a file is refused.
	char *resolved = realpath(inside, NULL);
	if (!resolved)
		error_set_errno(error, "cannot use the folder %s", path);
	return resolved;
}

static bool path_is_inside(const char *path, const char *folder)
{
	return g_str_equal(folder, "/") ||
	       (g_str_has_prefix(path, folder) && path[strlen(folder)] == '/');
}

GBytes *folder_read(const char *folder, const char *name, size_t max_bytes)
{
	// O_PATH wakes no device and waits for no pipe. What is checked is the descriptor, so a
	// link that changes meanwhile changes nothing.
	g_autofree char *path =
		g_path_is_absolute(name) ? g_strdup(name) : g_build_filename(folder, name, NULL);
	g_auto(scoped_fd) handle = open(path, O_PATH | O_CLOEXEC);
	struct stat status;
	if (handle < 0 || fstat(handle, &status) < 0 || !S_ISREG(status.st_mode) ||
	    (size_t)status.st_size > max_bytes)
		return NULL;
	g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", handle);
	g_autofree char *real = g_file_read_link(link, NULL);
	if (!real || !path_is_inside(real, folder))
		return NULL;

	g_auto(scoped_fd) fd = open(link, O_RDONLY | O_CLOEXEC);
	g_autofree char *data = g_malloc(status.st_size);
	ssize_t size = fd < 0 ? -1 : fd_read(fd, data, status.st_size, name, NULL);
	return size < 0 ? NULL : g_bytes_new_take(g_steal_pointer(&data), size);
}
