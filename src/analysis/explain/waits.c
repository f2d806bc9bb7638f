#include "analysis/explain/waits.h"

#include <glib.h>
#include <string.h>

static const char *const for_work[] = {
	"epoll_wait",  "epoll_pwait",	 "epoll_pwait2",
	"poll",	       "ppoll",		 "select",
	"pselect",     "accept",	 "accept4",
	"pause",       "sigsuspend",	 "sigwait",
	"sigwaitinfo", "sigtimedwait",	 "pthread_join",
	"wait",	       "waitpid",	 "waitid",
	"wait4",       "io_uring_enter", "pthread_clockjoin_ex",
	NULL,
};

static const char *const on_purpose[] = {
	"sleep",
	"usleep",
	"nanosleep",
	"clock_nanosleep",
	"sched_yield",
	"pthread_cond_wait",
	"pthread_cond_timedwait",
	"pthread_cond_clockwait",
	"pthread_barrier_wait",
	"sem_wait",
	"sem_timedwait",
	"sem_clockwait",
	NULL,
};

static const struct {
	const char *prefix;
	struct sync_role role;
} sync_functions[] = {
	{ "pthread_mutex_lock", { PRIMITIVE_MUTEX, false } },
	{ "pthread_mutex_timedlock", { PRIMITIVE_MUTEX, false } },
	{ "lll_lock_wait", { PRIMITIVE_MUTEX, false } },
	{ "pthread_mutex_unlock", { PRIMITIVE_MUTEX, true } },
	{ "lll_lock_wake", { PRIMITIVE_MUTEX, true } },
	{ "pthread_rwlock_rdlock", { PRIMITIVE_RWLOCK, false } },
	{ "pthread_rwlock_wrlock", { PRIMITIVE_RWLOCK, false } },
	{ "pthread_rwlock_unlock", { PRIMITIVE_RWLOCK, true } },
	{ "pthread_cond_wait", { PRIMITIVE_CONDITION, false } },
	{ "pthread_cond_timedwait", { PRIMITIVE_CONDITION, false } },
	{ "pthread_cond_clockwait", { PRIMITIVE_CONDITION, false } },
	{ "pthread_cond_signal", { PRIMITIVE_CONDITION, true } },
	{ "pthread_cond_broadcast", { PRIMITIVE_CONDITION, true } },
	{ "sem_wait", { PRIMITIVE_SEMAPHORE, false } },
	{ "new_sem_wait", { PRIMITIVE_SEMAPHORE, false } },
	{ "sem_post", { PRIMITIVE_SEMAPHORE, true } },
};

// glibc has __poll, __GI___poll and poll@@GLIBC_2.2.5 for poll.
static char *plain_name(const char *function_name)
{
	const char *start = function_name + strspn(function_name, "_");
	if (g_str_has_prefix(start, "GI_"))
		start += 2 + strspn(start + 2, "_");
	if (g_str_has_prefix(start, "libc_"))
		start += strlen("libc_");
	return g_strndup(start, strcspn(start, "@"));
}

enum wait_role wait_role_of(const char *function_name)
{
	g_autofree char *name = plain_name(function_name);
	if (g_strv_contains(for_work, name))
		return WAIT_FOR_WORK;
	return g_strv_contains(on_purpose, name) ? WAIT_ON_PURPOSE : WAIT_NONE;
}

struct sync_role sync_role_of(const char *function_name)
{
	g_autofree char *name = plain_name(function_name);
	for (size_t i = 0; i < G_N_ELEMENTS(sync_functions); i++) {
		if (g_str_has_prefix(name, sync_functions[i].prefix))
			return sync_functions[i].role;
	}
	return (struct sync_role){ PRIMITIVE_NONE, false };
}
