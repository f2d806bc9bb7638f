#include "calls/live/suitability.h"

#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/units.h"
#include "target/proc.h"

// Small enough to be locked under the usual limit of 8 MB.
#define LOCKED_RING_BYTES (UINT64_C(1) << 20)

static bool needs_library(const struct module *module, const char *prefix)
{
	for (const char *const *name = module_info(module)->needed; *name; name++)
		if (g_str_has_prefix(*name, prefix))
			return true;
	return false;
}

static bool uses_ptrace(struct module *module)
{
	uint64_t address;
	return module_imports(module, "ptrace") ||
	       (!module_info(module)->interpreter &&
		module_symbol_address(module, "ptrace", &address));
}

static bool checks_leaks(struct module *module, pid_t pid)
{
	uint64_t address;
	if (!needs_library(module, "libasan.so") && !needs_library(module, "liblsan.so") &&
	    !needs_library(module, "libclang_rt.asan") &&
	    !module_symbol_address(module, "__lsan_do_leak_check", &address))
		return false;
	g_auto(GStrv) environment = proc_words(pid, "environ");
	static const char *const variables[] = { "ASAN_OPTIONS", "LSAN_OPTIONS" };
	for (size_t i = 0; i < G_N_ELEMENTS(variables); i++) {
		const char *value = g_environ_getenv(environment, variables[i]);
		if (value &&
		    (strstr(value, "detect_leaks=0") || strstr(value, "detect_leaks=false")))
			return false;
	}
	return true;
}

static uint64_t most_ring_bytes(struct engine *engine, struct module *module, pid_t pid,
				const struct proc_status *status)
{
	uint64_t most = UINT64_MAX;
	const char *why = NULL;
	struct rlimit limit;
	if (prlimit(pid, RLIMIT_AS, NULL, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
		most = (limit.rlim_cur - MIN(limit.rlim_cur, status->mapped_bytes)) / 8;
		why = "its address space is limited (ulimit -v)";
	}
	bool locks_all = status->locked_bytes > status->mapped_bytes / 2 ||
			 module_imports(module, "mlockall");
	if (locks_all && prlimit(pid, RLIMIT_MEMLOCK, NULL, &limit) == 0 &&
	    limit.rlim_cur != RLIM_INFINITY && status->uid != 0 &&
	    MAX(limit.rlim_cur / 8, LOCKED_RING_BYTES) < most) {
		most = MAX(limit.rlim_cur / 8, LOCKED_RING_BYTES);
		why = "it may lock all its memory, and `ulimit -l` limits that";
	}
	if (most / 2 < pool_wanted_bytes(engine->pool))
		engine_notice(engine, why, "the rings of %s are kept within %s, because %s",
			      module_info(module)->name, size_text(most).text, why);
	return most;
}

bool suitability_check(struct engine *engine, pid_t pid, struct suitability *result, GError **error)
{
	g_autoptr(GError) problem = NULL;
	g_autoptr(module_t) module = module_open_program(pid, engine->options->search, &problem);
	struct proc_status status;
	if (!proc_status_read(pid, &status))
		return fail_with(error, ERROR_GONE, "process %d has ended", pid);
	if (!module)
		return fail_with(error, ERROR_UNSUPPORTED, "%s", problem->message);
	*result = (struct suitability){ uses_ptrace(module), UINT64_MAX };
	if (engine->options->stacks_only)
		return true;
	const char *name = module_info(module)->name;
	if (module_info(module)->is_go)
		return fail_with(error, ERROR_UNSUPPORTED, "%s is a Go program, whose stacks move",
				 name);
	if (!module_info(module)->interpreter && g_str_has_suffix(name, "-amd64-linux"))
		return fail_with(error, ERROR_UNSUPPORTED,
				 "%s is Valgrind, which reads code as data", name);
	if (checks_leaks(module, pid))
		return fail_with(
			error, ERROR_UNSUPPORTED,
			"LeakSanitizer in %s needs ptrace for itself; set ASAN_OPTIONS=detect_leaks=0 to trace its calls",
			name);
	if (status.shadow_stack)
		return fail_with(
			error, ERROR_UNSUPPORTED,
			"%s runs with a shadow stack; set GLIBC_TUNABLES=glibc.cpu.hwcaps=-SHSTK to trace its calls",
			name);
	result->most_ring_bytes = most_ring_bytes(engine, module, pid, &status);
	return true;
}

bool suitability_lost_privilege(pid_t pid)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/exe", pid);
	struct proc_status status;
	struct stat file;
	struct statvfs mount;
	if (geteuid() == 0 || stat(path, &file) < 0 || statvfs(path, &mount) < 0 ||
	    mount.f_flag & ST_NOSUID)
		return false;
	bool privileged =
		(file.st_mode & S_ISUID && file.st_uid != geteuid()) ||
		(file.st_mode & S_ISGID && file.st_mode & S_IXGRP && file.st_gid != getegid()) ||
		getxattr(path, "security.capability", NULL, 0) > 0;
	return privileged && proc_status_read(pid, &status) && !status.no_new_privileges;
}
