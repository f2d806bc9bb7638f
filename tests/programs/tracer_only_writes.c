// Preloaded into rearview, it stands for a kernel with proc_mem.force_override=ptrace: only the
// tracing thread itself can write to read-only pages through /proc/TID/mem, and only while thread
// TID lives.
#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool is_refused(int fd)
{
	char link[32], path[PATH_MAX] = "", *rest;
	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	if (readlink(link, path, sizeof(path) - 1) < 0 || strncmp(path, "/proc/", 6) != 0)
		return false;
	long owner = strtol(path + 6, &rest, 10);
	if (strcmp(rest, "/mem") != 0)
		return false;
	snprintf(link, sizeof(link), "/proc/%ld/exe", owner);
	return owner == getpid() || gettid() != getpid() || access(link, F_OK) < 0;
}

ssize_t pwrite(int fd, const void *buf, size_t n, off_t offset)
{
	if (!is_refused(fd))
		return syscall(SYS_pwrite64, fd, buf, n, offset);
	errno = EIO;
	return -1;
}

ssize_t pwrite64(int fd, const void *buf, size_t n, off64_t offset)
	__attribute__((alias("pwrite")));
