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

enum wait_role wait_role_of(const char *function_name)
{
	// glibc has __poll, __GI___poll and poll@@GLIBC_2.2.5 for poll.
	const char *start = function_name + strspn(function_name, "_");
	if (g_str_has_prefix(start, "GI_"))
		start += 2 + strspn(start + 2, "_");
	if (g_str_has_prefix(start, "libc_"))
		start += strlen("libc_");
	g_autofree char *name = g_strndup(start, strcspn(start, "@"));
	if (g_strv_contains(for_work, name))
		return WAIT_FOR_WORK;
	return g_strv_contains(on_purpose, name) ? WAIT_ON_PURPOSE : WAIT_NONE;
}
