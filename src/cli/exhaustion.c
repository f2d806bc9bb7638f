#include "cli/exhaustion.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/ui.h"

static int exit_status = EXIT_FAILED;

// GLib says so only in the words of a fatal message. Nothing may be allocated here, and nothing
// needs undoing: every part of rearview is made to survive `kill -9`.
static void on_message(const char *domain, GLogLevelFlags level, const char *message, void *unused)
{
	static const char *const signs[] = { "failed to allocate", "overflow allocating",
					     "would overflow", "creating thread", "out of memory" };
	for (size_t i = 0; level & G_LOG_LEVEL_ERROR && i < G_N_ELEMENTS(signs); i++) {
		if (!strstr(message, signs[i]))
			continue;
		fputs("rearview: error: out of memory or threads; raise the limit (ulimit -v, ulimit -u), or give it less at a time\n",
		      stderr);
		_exit(exit_status);
	}
	g_log_default_handler(domain, level, message, NULL);
}

static void do_nothing(int number)
{
}

void exhaustion_guard(void)
{
	g_log_set_default_handler(on_message, NULL);
	// Jansson would otherwise leave out, in silence, what it has no room for.
	json_set_alloc_funcs(g_malloc, g_free);
	// Unlike SIG_IGN, a handler does not outlast exec.
	if (signal(SIGXFSZ, do_nothing) == SIG_IGN)
		signal(SIGXFSZ, SIG_IGN);
}

void exhaustion_set_status(int status)
{
	exit_status = status;
}
