#include "target/proc.h"

#include <linux/kcmp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "base/io.h"

// What follows `key`, which begins with a newline, or "". The kernel escapes newlines in Name.
static const char *field(const char *text, const char *key)
{
	const char *at = strstr(text, key);
	return at ? at + strlen(key) + strspn(at + strlen(key), " \t") : "";
}

static uint64_t number(const char *text, const char *key)
{
	return strtoull(field(text, key), NULL, 10);
}

bool proc_check_namespace(GError **error)
{
	g_autofree char *text = file_text("/proc/self/status");
	// This lists its id in each namespace from that of /proc down to its own.
	const char *ids = field(text ?: "", "\nNSpid:");
	bool is_own = text && number(text, "\nPid:") == (uint64_t)getpid() &&
		      ids[strspn(ids, "0123456789")] != '\t';
	return is_own ||
	       fail_with(
		       error, ERROR_FAILED,
		       "/proc is missing, or is that of another pid namespace; mount this one's, as with `unshare --mount-proc` or `nsenter --mount`");
}

bool proc_status_read(pid_t tid, struct proc_status *status)
{
	g_autofree char *text = file_text("/proc/%d/status", tid);
	if (!text || !*text)
		return false;
	const char *uids = field(text, "\nUid:");
	*status = (struct proc_status){
		.state = *field(text, "\nState:"),
		.pid = number(text, "\nTgid:"),
		.parent = number(text, "\nPPid:"),
		.tracer = number(text, "\nTracerPid:"),
		.uid = number(uids, "\t"),
		.shadow_stack = g_str_has_prefix(field(text, "\nx86_Thread_features:"), "shstk"),
		.no_new_privileges = number(text, "\nNoNewPrivs:"),
		.seccomp_mode = number(text, "\nSeccomp:"),
		.seccomp_filters = number(text, "\nSeccomp_filters:"),
		.caught_signals = strtoull(field(text, "\nSigCgt:"), NULL, 16),
		.mapped_bytes = number(text, "\nVmSize:") * 1024,
		.locked_bytes = number(text, "\nVmLck:") * 1024,
	};
	status->kernel_thread = number(text, "\nKthread:") ||
				(!status->mapped_bytes &&
				 (status->pid == 2 || status->parent == 2) && status->state != 'Z');
	return true;
}

static GArray *numbered_entries(const char *path)
{
	GArray *ids = g_array_new(false, false, sizeof(pid_t));
	g_autoptr(GDir) dir = g_dir_open(path, 0, NULL);
	for (const char *name; dir && (name = g_dir_read_name(dir));) {
		pid_t id = strtol(name, NULL, 10);
		if (id > 0)
			g_array_append_val(ids, id);
	}
	return ids;
}

GArray *proc_threads(pid_t pid)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/task", pid);
	return numbered_entries(path);
}

static bool is_alive(pid_t tid)
{
	struct proc_status status;
	return proc_status_read(tid, &status) && status.state != 'Z' && status.state != 'X';
}

pid_t proc_live_id(pid_t pid)
{
	g_autoptr(GArray) tids = is_alive(pid) ? NULL : proc_threads(pid);
	for (size_t i = 0; tids && i < tids->len; i++)
		if (is_alive(g_array_index(tids, pid_t, i)))
			return g_array_index(tids, pid_t, i);
	return pid;
}

bool proc_has_ended(pid_t pid)
{
	g_autoptr(GArray) tids = is_alive(pid) ? NULL : proc_threads(pid);
	return tids && tids->len <= 1;
}

struct kin {
	pid_t pid, parent;
};

// Not task/TID/children, which many kernels lack and which skips entries under churn.
static GArray *read_kin(void)
{
	g_autoptr(GArray) ids = numbered_entries("/proc");
	GArray *all = g_array_new(false, false, sizeof(struct kin));
	for (size_t i = 0; i < ids->len; i++) {
		struct kin kin = { .pid = g_array_index(ids, pid_t, i) };
		g_autofree char *stat = file_text("/proc/%d/stat", kin.pid);
		const char *after_name = stat ? strrchr(stat, ')') : NULL;
		if (!after_name || strlen(after_name) <= 4 ||
		    (after_name[2] == 'Z' && proc_has_ended(kin.pid)) || kin.pid == getpid() ||
		    kin.pid == getppid())
			continue;
		kin.parent = strtol(after_name + 4, NULL, 10);
		g_array_append_val(all, kin);
	}
	return all;
}

// Each is given once, even if an id was reused while they were read.
static void take_children(GArray *all, pid_t parent, GArray *children)
{
	for (size_t i = 0; i < all->len; i++) {
		struct kin *kin = &g_array_index(all, struct kin, i);
		if (kin->parent == parent) {
			g_array_append_val(children, kin->pid);
			kin->parent = -1;
		}
	}
}

GArray *proc_children(pid_t pid)
{
	g_autoptr(GArray) all = read_kin();
	GArray *children = g_array_new(false, false, sizeof(pid_t));
	take_children(all, pid, children);
	return children;
}

GArray *proc_children_of_stopped(pid_t pid)
{
	g_autoptr(GArray) children = g_array_new(false, false, sizeof(pid_t));
	g_autoptr(GArray) tids = proc_threads(pid);
	for (size_t i = 0; i < tids->len; i++) {
		g_autofree char *list =
			file_text("/proc/%d/task/%d/children", pid, g_array_index(tids, pid_t, i));
		if (!list && !i)
			return proc_children(pid);
		pid_t child;
		for (char *at = list; at && (child = strtol(at, &at, 10)) > 0;)
			if (child != getpid() && child != getppid())
				g_array_append_val(children, child);
	}
	return g_steal_pointer(&children);
}

GArray *proc_family(pid_t pid, bool alone)
{
	GArray *family = g_array_new(false, false, sizeof(pid_t));
	g_array_append_val(family, pid);
	g_autoptr(GArray) all = alone ? NULL : read_kin();
	for (size_t i = 0; all && i < family->len; i++)
		take_children(all, g_array_index(family, pid_t, i), family);
	return family;
}

bool proc_same_memory(pid_t pid, pid_t other)
{
	return syscall(SYS_kcmp, proc_live_id(pid), proc_live_id(other), KCMP_VM, 0, 0) == 0;
}

bool proc_shares_memory(pid_t pid)
{
	struct proc_status status;
	g_autoptr(GArray) relatives = proc_children(pid);
	if (proc_status_read(pid, &status))
		g_array_append_val(relatives, status.parent);
	for (size_t i = 0; i < relatives->len; i++) {
		pid_t other = g_array_index(relatives, pid_t, i);
		if (proc_same_memory(pid, other) &&
		    proc_status_read(proc_live_id(other), &status) && status.mapped_bytes &&
		    status.tracer != gettid())
			return true;
	}
	return false;
}

static char *contents(pid_t pid, const char *file, size_t *size)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/%s", pid, file);
	char *data;
	if (g_file_get_contents(path, &data, size, NULL))
		return data;
	*size = 0;
	return NULL;
}

uint64_t proc_auxv(pid_t pid, uint64_t type)
{
	size_t size;
	g_autofree uint64_t *words = (uint64_t *)contents(pid, "auxv", &size);
	for (size_t i = 0; i + 1 < size / sizeof(*words); i += 2)
		if (words[i] == type)
			return words[i + 1];
	return 0;
}

char **proc_words(pid_t pid, const char *file)
{
	size_t size;
	g_autofree char *data = contents(pid, file, &size);
	g_autoptr(GStrvBuilder) words = g_strv_builder_new();
	for (size_t at = 0; at < size; at += strlen(data + at) + 1)
		g_strv_builder_add(words, data + at);
	return g_strv_builder_end(words);
}
