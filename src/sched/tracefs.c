#include "sched/tracefs.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <linux/mount.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/io.h"
#include "base/text.h"

static int open_root(const char *path)
{
	g_auto(scoped_fd) fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	g_auto(scoped_fd) header =
		fd < 0 ? -1 : openat(fd, "events/header_page", O_RDONLY | O_CLOEXEC);
	return header < 0 ? -1 : g_steal_fd(&fd);
}

static int mount_privately(void)
{
	g_auto(scoped_fd) context = syscall(SYS_fsopen, "tracefs", FSOPEN_CLOEXEC);
	if (context < 0 || syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) != 0)
		return -1;
	return syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, 0);
}

static int fail_to_open(GError **error, enum error_code code, const char *message)
{
	g_set_error_literal(error, REARVIEW_ERROR, code, message);
	return -1;
}

int tracefs_open(const char *path, GError **error)
{
	int fd = open_root(path ?: "/sys/kernel/tracing");
	if (fd >= 0)
		return fd;
	bool denied = errno == EACCES || errno == EPERM;
	if (path && !denied) {
		g_set_error(
			error, REARVIEW_ERROR, ERROR_UNSUPPORTED,
			"%s is not the root of tracefs; without the option, rearview finds or mounts it",
			path);
		return -1;
	}
	if (!denied) {
		fd = mount_privately();
		int number = errno;
		fd = fd >= 0 ? fd : open_root("/sys/kernel/debug/tracing");
		if (fd >= 0)
			return fd;
		if (number == ENODEV)
			return fail_to_open(
				error, ERROR_UNSUPPORTED,
				"this kernel has no tracefs; use one built with CONFIG_FTRACE");
	}
	if (geteuid() != 0)
		return fail_to_open(
			error, ERROR_DENIED,
			"the kernel's tracepoints take privilege; run rearview with sudo");
	return fail_to_open(
		error, ERROR_DENIED,
		denied ?
			"access to tracefs is denied even to root, by a container or the kernel's lockdown; run rearview on the host" :
			"tracefs is not mounted, and cannot be from here; mount it with `mount -t tracefs nodev /sys/kernel/tracing`, or give the container SYS_ADMIN");
}

char *tracefs_text(int folder, const char *path_format, ...)
{
	va_list args;
	va_start(args, path_format);
	g_autofree char *path = g_strdup_vprintf(path_format, args);
	va_end(args);
	g_autofree char *text = file_text("/proc/self/fd/%d/%s", folder, path);
	return text ? g_strconcat(text, "\n", NULL) : NULL;
}

GDir *tracefs_list(int folder, const char *path)
{
	g_autofree char *whole = g_strdup_printf("/proc/self/fd/%d/%s", folder, path);
	return g_dir_open(whole, 0, NULL);
}

bool tracefs_set(int folder, const char *path, const char *text, GError **error)
{
	g_auto(scoped_fd) fd = openat(folder, path, O_WRONLY | O_CLOEXEC);
	return (fd >= 0 && TEMP_FAILURE_RETRY(write(fd, text, strlen(text))) >= 0) ||
	       fail_errno(error, "cannot set %s to %s in tracefs", path, text);
}

static bool matches(const char *pattern, const char *system, const char *event)
{
	size_t length = strcspn(pattern, ":/");
	if (!pattern[length])
		return fnmatch(pattern, event, 0) == 0 || fnmatch(pattern, system, 0) == 0;
	g_autofree char *head = g_strndup(pattern, length);
	const char *tail = pattern + length + 1;
	return (!*head || fnmatch(head, system, 0) == 0) &&
	       (!*tail || fnmatch(tail, event, 0) == 0);
}

bool tracefs_match_events(int root, const char *pattern, GPtrArray *events, GError **error)
{
	g_autofree char *text = tracefs_text(root, "available_events");
	if (!text)
		return fail_errno(error, "cannot list the kernel's events");
	g_autoptr(GPtrArray) names = g_ptr_array_new();
	bool found = false;
	for (char *rest = text, *event; (event = strsep(&rest, "\n"));) {
		const char *system = strsep(&event, ":");
		if (!event)
			continue;
		g_ptr_array_add(names, event);
		if (!matches(pattern, system, event))
			continue;
		found = true;
		g_autofree char *path = g_strconcat(system, "/", event, NULL);
		if (!g_ptr_array_find_with_equal_func(events, path, g_str_equal, NULL))
			g_ptr_array_add(events, g_steal_pointer(&path));
	}
	if (found)
		return true;
	g_ptr_array_add(names, NULL);
	const char *separator = strpbrk(pattern, ":/");
	g_autofree char *near =
		text_suggest(separator ? separator + 1 : pattern, (const char **)names->pdata, 3);
	if (near)
		return fail_with(error, ERROR_USAGE,
				 "this kernel has no event '%s'; did you mean %s?", pattern, near);
	return fail_with(error, ERROR_USAGE,
			 "this kernel has no event '%s'; `perf list tracepoint` shows those it has",
			 pattern);
}
