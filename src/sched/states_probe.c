#include "sched/states_probe.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/io.h"
#include "sched/tracefs.h"
#include "sched/tracepoints.h"

bool states_probe_switches(GError **error)
{
	g_autoptr(perf_rings_t) rings = perf_rings_new(0, error);
	return rings;
}

bool states_probe_tracepoints(GError **error)
{
	g_autoptr(tracepoints_t) tracepoints = tracepoints_new(error);
	return tracepoints;
}

bool states_probe_instances(GError **error)
{
	g_auto(scoped_fd) root = tracefs_open(NULL, error);
	return root >= 0 &&
	       (faccessat(root, "instances", W_OK, AT_EACCESS) == 0 ||
		fail_errno(
			error,
			"cannot make an instance in tracefs; run rearview with sudo, and with tracefs writable"));
}
