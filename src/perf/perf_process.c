#include "perf/perf_process.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "perf/perf_invocation.h"

#define ACK "ack\n"

enum {
	MAX_MESSAGES = 4096,
	// perf reads all that it recorded before it ends, and copies the kernel if asked to.
	PATIENCE_MS = 120000,
	// For a perf that takes no commands, and so gives no answers.
	START_MS = 500,
	QUIET_MS = 100,
};

struct perf_process {
	pid_t pid; // 0 once it has ended.
	int status;
	unsigned version;
	char *output;
	int control; // -1 if it takes no commands.
	int messages_fd;
	GString *messages;
	bool stopping;
};

bool perf_find_version(const char *program, unsigned *version, GError **error)
{
	const char *words[] = { program, "--version", NULL };
	g_autofree char *text = NULL;
	g_spawn_sync(NULL, (char **)words, NULL, G_SPAWN_SEARCH_PATH | G_SPAWN_STDERR_TO_DEV_NULL,
		     NULL, NULL, &text, NULL, NULL, NULL);
	*version = perf_version_parse(text ?: "");
	return *version ||
	       fail_with(error, ERROR_UNSUPPORTED,
			 "--source pt needs perf, and `%s --version` does not work; install your "
			 "distribution's perf, or give its path in MAGIC_TRACE_PERF_PATH",
			 program);
}

int perf_process_fd(const struct perf_process *perf)
{
	return perf->messages_fd;
}

bool perf_process_ended(const struct perf_process *perf)
{
	return !perf->pid;
}

static void reap(struct perf_process *perf)
{
	fd_close(&perf->messages_fd);
	fd_close(&perf->control);
	while (waitpid(perf->pid, &perf->status, 0) < 0 && errno == EINTR)
		continue;
	perf->pid = 0;
}

static void read_messages(struct perf_process *perf)
{
	char text[MAX_MESSAGES];
	ssize_t size = read(perf->messages_fd, text, sizeof(text));
	if (size > 0 && perf->messages->len < MAX_MESSAGES)
		g_string_append_len(perf->messages, text, size);
	if (!size)
		reap(perf);
}

// Waits until perf has ended, the time is up or, with `for_answer`, it answers. True for the last.
static bool await(struct perf_process *perf, uint64_t milliseconds, bool for_answer)
{
	uint64_t deadline_ns = clock_now_ns() + milliseconds * NS_PER_MS;
	while (perf->pid) {
		struct pollfd fds[] = { { perf->messages_fd, POLLIN, 0 },
					{ for_answer ? perf->control : -1, POLLIN, 0 } };
		int64_t left_ns = deadline_ns - clock_now_ns();
		if (!poll(fds, G_N_ELEMENTS(fds), MAX(left_ns, 0) / NS_PER_MS))
			break;
		if (fds[1].revents) {
			char answer[sizeof(ACK)];
			if (recv(perf->control, answer, sizeof(answer), 0) > 0)
				return true;
			for_answer = false;
		}
		if (fds[0].revents)
			read_messages(perf);
	}
	return false;
}

static bool check_ending(const struct perf_process *perf, GError **error)
{
	bool as_told =
		perf->stopping && WIFSIGNALED(perf->status) && WTERMSIG(perf->status) == SIGTERM;
	if (perf->pid || !perf->status || as_told)
		return true;
	g_autofree char *said = g_strstrip(g_strdelimit(g_strdup(perf->messages->str), "\n", ' '));
	bool killed = WIFSIGNALED(perf->status);
	return fail_with(error, ERROR_FAILED, "perf record %s %d%s%s",
			 killed ? "was killed by signal" : "failed with status",
			 killed ? WTERMSIG(perf->status) : WEXITSTATUS(perf->status),
			 *said ? ": " : "", said);
}

static bool fail_silent(struct perf_process *perf, GError **error)
{
	kill(perf->pid, SIGKILL);
	reap(perf);
	return fail_with(error, ERROR_FAILED, "perf record did not answer for %d s, and was killed",
			 PATIENCE_MS / 1000);
}

static bool command(struct perf_process *perf, const char *line, GError **error)
{
	if (perf->pid)
		send(perf->control, line, strlen(line), MSG_NOSIGNAL);
	if (await(perf, PATIENCE_MS, true))
		return true;
	return perf->pid ? fail_silent(perf, error) : check_ending(perf, error);
}

// perf answers only from its main loop, after it has done what it was told before.
static bool catch_up(struct perf_process *perf, GError **error)
{
	return command(perf, perf->version >= PERF_ANSWERS_PING ? "ping\n" : "enable\n", error);
}

static off_t output_size(const struct perf_process *perf)
{
	g_autofree char *inner = g_build_filename(perf->output, "data", NULL);
	struct stat status;
	return stat(inner, &status) && stat(perf->output, &status) ? 0 : status.st_size;
}

static void prepare_child(void *unused)
{
	sigset_t none;
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	setpgid(0, 0);
	prctl(PR_SET_PDEATHSIG, SIGTERM);
}

static bool spawn(struct perf_process *perf, char **words, GError **error)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return fail_errno(error, "cannot make a socket for perf");
	perf->control = ends[0];
	g_auto(scoped_fd) theirs = ends[1];
	g_auto(GStrv) environment = g_environ_setenv(g_get_environ(), "PAGER", "cat", true);
	int sources[] = { theirs, theirs }, targets[] = { PERF_CONTROL_FD, PERF_ACK_FD };
	return g_spawn_async_with_pipes_and_fds(
		NULL, (const char *const *)words, (const char *const *)environment,
		G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_STDOUT_TO_DEV_NULL,
		prepare_child, NULL, -1, -1, -1, sources, targets, G_N_ELEMENTS(targets),
		&perf->pid, NULL, NULL, &perf->messages_fd, error);
}

struct perf_process *perf_process_start(char **words, unsigned version, const char *output,
					GError **error)
{
	g_autoptr(perf_process_t) perf = g_new(struct perf_process, 1);
	*perf = (struct perf_process){
		.version = version,
		.output = g_strdup(output),
		.control = -1,
		.messages_fd = -1,
		.messages = g_string_new(""),
	};
	if (!spawn(perf, words, error))
		return NULL;
	if (version < PERF_TAKES_COMMANDS) {
		fd_close(&perf->control);
		for (int waited = 0; perf->pid && waited < PATIENCE_MS && !output_size(perf);
		     waited += QUIET_MS)
			await(perf, QUIET_MS, false);
		await(perf, START_MS, false);
	}
	bool live = perf->control >= 0 ? catch_up(perf, error) : check_ending(perf, error);
	return live ? g_steal_pointer(&perf) : NULL;
}

void perf_process_free(struct perf_process *perf)
{
	if (!perf)
		return;
	perf_process_stop(perf, NULL);
	fd_close(&perf->control);
	g_string_free(perf->messages, true);
	g_free(perf->output);
	g_free(perf);
}

bool perf_process_poll(struct perf_process *perf, GError **error)
{
	await(perf, 0, false);
	return check_ending(perf, error);
}

bool perf_process_snapshot(struct perf_process *perf, GError **error)
{
	if (perf->control >= 0)
		return command(perf, "snapshot\n", error) && catch_up(perf, error);
	if (perf->pid)
		kill(perf->pid, SIGUSR2);
	off_t size = -1;
	for (int waited = 0; perf->pid && waited < 10 * START_MS && size != output_size(perf);
	     waited += QUIET_MS) {
		size = output_size(perf);
		await(perf, QUIET_MS, false);
	}
	return check_ending(perf, error);
}

bool perf_process_stop(struct perf_process *perf, GError **error)
{
	perf->stopping = true;
	if (perf->pid && perf->control >= 0)
		send(perf->control, "stop\n", strlen("stop\n"), MSG_NOSIGNAL);
	else if (perf->pid)
		kill(perf->pid, SIGTERM);
	await(perf, PATIENCE_MS, false);
	return perf->pid ? fail_silent(perf, error) : check_ending(perf, error);
}
