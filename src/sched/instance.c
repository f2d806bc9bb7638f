#include "sched/instance.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/io.h"
#include "sched/tracefs.h"

// The kernel refuses to remove an instance that has a file open, which a living run's always has.
// That holds across pid namespaces, where a pid would tell nothing.
static void sweep(int instances)
{
	g_autoptr(GDir) listing = tracefs_list(instances, ".");
	g_autoptr(GPtrArray) ours = g_ptr_array_new_with_free_func(g_free);
	for (const char *name; listing && (name = g_dir_read_name(listing));)
		if (g_regex_match_simple("^rearview-[0-9]+-[0-9a-f]{8}$", name, 0, 0))
			g_ptr_array_add(ours, g_strdup(name));
	for (size_t i = 0; i < ours->len; i++)
		unlinkat(instances, ours->pdata[i], AT_REMOVEDIR);
}

bool instance_create(struct instance *instance, int root, GError **error)
{
	*instance = (struct instance){ -1, root, -1, "" };
	g_auto(scoped_fd) instances = openat(root, "instances", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	// The lock keeps another run's sweep from coming between the mkdir and the hold.
	if (instances >= 0 && TEMP_FAILURE_RETRY(flock(instances, LOCK_EX)) == 0)
		sweep(instances);
	g_snprintf(instance->path, sizeof(instance->path), "instances/rearview-%d-%08x", getpid(),
		   g_random_int());
	if (mkdirat(root, instance->path, 0700) != 0) {
		*instance->path = '\0';
		if (errno == EACCES || errno == EPERM || errno == EROFS)
			return fail_with(
				error, ERROR_DENIED,
				"cannot make an instance in tracefs: %s; run rearview with sudo, where tracefs is writable",
				g_strerror(errno));
		return fail_errno(error, "cannot make an instance in tracefs");
	}
	instance->folder = openat(root, instance->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (instance->folder >= 0)
		instance->hold = openat(instance->folder, "free_buffer", O_WRONLY | O_CLOEXEC);
	if ((instance->hold >= 0 ||
	     fail_errno(error, "cannot open %s in tracefs", instance->path)) &&
	    tracefs_set(instance->folder, "tracing_on", "0", error) &&
	    tracefs_set(instance->folder, "options/disable_on_free", "1", error))
		return true;
	instance_remove(instance);
	return false;
}

void instance_remove(struct instance *instance)
{
	fd_close(&instance->hold);
	fd_close(&instance->folder);
	if (*instance->path)
		unlinkat(instance->root, instance->path, AT_REMOVEDIR);
	*instance->path = '\0';
}
