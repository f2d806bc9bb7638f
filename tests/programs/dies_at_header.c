// Preloaded into rearview, it kills the keeper when that has written an area's header $HEADERS
// times and is about to write another.
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t pwrite(int fd, const void *buf, size_t n, off_t offset)
{
	static const char magic[] = "rearview probes";
	static long written;
	const char *allowed = getenv("HEADERS");
	if (allowed && n >= sizeof(magic) && memcmp(buf, magic, sizeof(magic)) == 0 &&
	    written++ == strtol(allowed, NULL, 10))
		raise(SIGKILL);
	return syscall(SYS_pwrite64, fd, buf, n, offset);
}

ssize_t pwrite64(int fd, const void *buf, size_t n, off64_t offset)
	__attribute__((alias("pwrite")));
