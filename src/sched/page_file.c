#include "sched/page_file.h"

#include <sys/resource.h>

#include "base/io.h"

int page_file_open(GError **error)
{
	// There is one for each CPU.
	struct rlimit files;
	if (getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur < files.rlim_max)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	return scratch_file(error);
}
