#include "sched/spool.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

int spool_open(GError **error)
{
	// There is one for each CPU.
	struct rlimit files;
	if (getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur < files.rlim_max)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	g_autofree char *path = g_build_filename(g_get_tmp_dir(), "rearview-XXXXXX", NULL);
	int fd = mkostemp(path, O_CLOEXEC);
	if (fd < 0)
		error_set_errno(error, "cannot make a temporary file in %s (TMPDIR)",
				g_get_tmp_dir());
	else
		unlink(path);
	return fd;
}
