#include "formats/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "base/io.h"

enum {
	MOST_LINKS = 40, // As in the kernel.
	NEW_MODE = 0664, // Not for everybody to write, whatever the umask.
};

// Always false.
static bool refuse(const struct destination *destination, GError **error)
{
	int cause = errno;
	const char *remedy = "choose another place with -o";
	if (cause == ENOSPC || cause == EDQUOT)
		remedy = "free some space, or write to another disk";
	else if (cause == EFBIG)
		remedy = "raise the file size limit (ulimit -f), or write less";
	else if (cause == ENOENT)
		remedy = "make its folder first";
	else if (cause == EPIPE)
		remedy = "its reader has left";
	enum error_code code = cause == EACCES || cause == EPERM ? ERROR_DENIED : ERROR_FAILED;
	return fail_with(error, cause == EPIPE ? ERROR_UNHEARD : code, "cannot write %s: %s; %s",
			 destination->name, g_strerror(cause), remedy);
}

// The end of a chain of symbolic links, which need not exist. A link in /proc, where /dev/stdout
// leads, stands for a descriptor rather than a name, and ends the chain.
static char *follow_links(const char *path)
{
	g_autofree char *current = g_strdup(path);
	for (int i = 0; i < MOST_LINKS; i++) {
		g_autofree char *target = g_file_read_link(current, NULL);
		g_autofree char *folder = g_path_get_dirname(current);
		struct statfs system;
		if (!target || (statfs(folder, &system) == 0 && system.f_type == PROC_SUPER_MAGIC))
			break;
		g_free(current);
		current = g_path_is_absolute(target) ? g_steal_pointer(&target) :
						       g_build_filename(folder, target, NULL);
	}
	return g_steal_pointer(&current);
}

static int open_nameless(int folder_fd)
{
	int fd = openat(folder_fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, NEW_MODE);
	if (fd >= 0 || (errno != EOPNOTSUPP && errno != EISDIR))
		return fd;
	g_autofree char *name = g_strdup_printf(".rearview-%08x", g_random_int());
	fd = openat(folder_fd, name, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, NEW_MODE);
	if (fd >= 0)
		unlinkat(folder_fd, name, 0);
	return fd;
}

// Whether the entry, if there is one, may be renamed or removed. Sets errno if not.
static bool can_displace(int folder_fd, const char *name)
{
	struct stat entry, folder;
	if (fstatat(folder_fd, name, &entry, AT_SYMLINK_NOFOLLOW) != 0)
		return errno == ENOENT;
	uid_t user = geteuid();
	bool protected = fstat(folder_fd, &folder) == 0 && (folder.st_mode & S_ISVTX) &&
			 user != 0 && user != entry.st_uid && user != folder.st_uid;
	errno = protected ? EPERM : EISDIR;
	return !protected && !S_ISDIR(entry.st_mode);
}

static bool open_replacement(struct destination *destination, const char *path,
			     const struct stat *previous, GError **error)
{
	g_autofree char *folder = g_path_get_dirname(path);
	destination->base_name = g_path_get_basename(path);
	destination->folder_fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (destination->folder_fd < 0)
		return refuse(destination, error);
	if (previous) {
		g_autofree char *old = g_strconcat(destination->base_name, ".old", NULL);
		if (faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) != 0 ||
		    !can_displace(destination->folder_fd, destination->base_name))
			return refuse(destination, error);
		if (!can_displace(destination->folder_fd, old))
			return fail_errno(error,
					  "cannot keep the previous %s as %s.old; move that away",
					  destination->name, path);
	}
	destination->fd = open_nameless(destination->folder_fd);
	if (destination->fd < 0)
		return refuse(destination, error);
	if (previous)
		fchmod(destination->fd, previous->st_mode & ACCESSPERMS);
	// Finds a disk that is already full.
	if (!destination_write(destination, "", 1, error))
		return false;
	destination->bypass = (struct bypass){ 0 };
	return (ftruncate(destination->fd, 0) == 0 && lseek(destination->fd, 0, SEEK_SET) == 0) ||
	       refuse(destination, error);
}

bool destination_open(struct destination *destination, const char *path, GError **error)
{
	if (g_str_equal(path, "-"))
		return destination_over(destination, STDOUT_FILENO, "standard output", error);
	*destination = (struct destination){ .fd = -1, .name = g_strdup(path), .folder_fd = -1 };
	if (!*path)
		return fail_with(error, ERROR_USAGE, "the name of the output is empty");
	// The kernel walks the links first, so that its rules on following them hold.
	struct stat previous;
	if (stat(path, &previous) != 0 && (errno != ENOENT || g_str_has_suffix(path, "/")))
		return refuse(destination, error);
	g_autofree char *target = follow_links(path);
	bool exists = lstat(target, &previous) == 0;
	if (!exists || S_ISREG(previous.st_mode))
		return open_replacement(destination, target, exists ? &previous : NULL, error);
	destination->fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC | O_NOCTTY);
	return destination->fd >= 0 || refuse(destination, error);
}

bool destination_over(struct destination *destination, int fd, const char *name, GError **error)
{
	*destination = (struct destination){ .name = g_strdup(name), .folder_fd = -1 };
	destination->fd = fcntl(fd, F_DUPFD_CLOEXEC, 3);
	return destination->fd >= 0 || refuse(destination, error);
}

void destination_clear(struct destination *destination)
{
	fd_close(&destination->fd);
	fd_close(&destination->folder_fd);
	g_free(destination->name);
	g_free(destination->base_name);
}

static bool write_all(struct destination *destination, const char *data, size_t size)
{
	int fd = destination->fd;
	while (size) {
		ssize_t done = destination->base_name ?
				       bypass_write(&destination->bypass, fd, data, size) :
				       write(fd, data, size);
		if (done >= 0) {
			data += done;
			size -= done;
		} else if (errno == EAGAIN) {
			poll(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, -1);
		} else if (errno != EINTR) {
			return false;
		}
	}
	return true;
}

// The two signals are blocked rather than ignored, which a traced program would inherit.
bool destination_write(struct destination *destination, const void *data, size_t size,
		       GError **error)
{
	sigset_t fatal, before;
	sigemptyset(&fatal);
	sigaddset(&fatal, SIGPIPE);
	sigaddset(&fatal, SIGXFSZ);
	pthread_sigmask(SIG_BLOCK, &fatal, &before);
	bool written = write_all(destination, data, size) || refuse(destination, error);
	if (!written)
		sigtimedwait(&fatal, NULL, &(struct timespec){ 0 });
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return written;
}

// For file systems that cannot link a nameless file.
static bool copy_into_place(struct destination *destination)
{
	struct stat status;
	if (fstat(destination->fd, &status) != 0)
		return false;
	int fd = openat(destination->folder_fd, destination->base_name,
			O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, status.st_mode & ACCESSPERMS);
	if (fd < 0)
		return false;
	off_t at = 0;
	while (at < status.st_size && sendfile(fd, destination->fd, &at, status.st_size - at) > 0)
		;
	// A network file system reports a full disk only now.
	bool copied = at == status.st_size && fdatasync(fd) == 0;
	int cause = errno;
	if (!copied)
		unlinkat(destination->folder_fd, destination->base_name, 0);
	close(destination->fd);
	destination->fd = fd;
	errno = cause;
	return copied;
}

static bool take_name(struct destination *destination, GError **error)
{
	int folder = destination->folder_fd;
	const char *name = destination->base_name;
	g_autofree char *old = g_strconcat(name, ".old", NULL);
	g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", destination->fd);
	bool displaced = faccessat(folder, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
	if (displaced) {
		// Renaming over a file would make ext4 write the previous trace out first.
		unlinkat(folder, old, 0);
		if (renameat(folder, name, folder, old) != 0)
			return refuse(destination, error);
	}
	if (linkat(AT_FDCWD, link, folder, name, AT_SYMLINK_FOLLOW) == 0 ||
	    copy_into_place(destination))
		return true;
	refuse(destination, error);
	if (displaced)
		renameat(folder, old, folder, name);
	return false;
}

bool destination_publish(struct destination *destination, GError **error)
{
	if (destination->folder_fd < 0)
		return true;
	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	bool named = take_name(destination, error);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (named) {
		close(destination->folder_fd);
		destination->folder_fd = -1;
	}
	return named;
}
