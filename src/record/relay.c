// A signal that was sent to the process group (by the terminal, `kill %1`, or timeout) has reached
// the program already. One that was sent to rearview alone has not. The two look the same to the
// handler, so it asks a witness: an idle process in the group, which only the first kind reaches.
#include "record/relay.h"

#include <errno.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "record/channel.h"
#include "record/program.h"

// Long enough for a sender that signals rearview first and then its group, as timeout does.
#define WITNESS_PATIENCE_NS (20 * NS_PER_MS)
// Signals closer together than this are one wish.
#define IMPATIENCE_NS NS_PER_S

static const int handled[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR2, SIGPIPE, SIGXFSZ };

static struct {
	bool prepared;
	sigset_t set, old_mask;
	struct sigaction old_actions[G_N_ELEMENTS(handled)];
	pid_t witness, program;
	int witness_fd, request_fd;
	uint64_t first_stop_ns;
	volatile sig_atomic_t impatient;
} relay;

// Whoever signals rearview by its name must not reach the witness too.
static void disguise(void)
{
	static const char name[] = "signal-witness";
	prctl(PR_SET_NAME, name);
	g_autofree char *line = NULL;
	size_t size = 0;
	if (g_file_get_contents("/proc/self/cmdline", &line, &size, NULL) &&
	    strcmp(line, program_invocation_name) == 0) {
		memset(program_invocation_name, 0, size);
		g_strlcpy(program_invocation_name, name, size);
	}
}

static G_NORETURN void run_witness(int fd)
{
	disguise();
	close_inherited_descriptors();
	for (int standard = 0; standard <= STDERR_FILENO; standard++)
		redirect_to_null(standard);
	for (uint8_t number; read(fd, &number, 1) == 1;) {
		sigset_t set;
		sigemptyset(&set);
		sigaddset(&set, number);
		struct timespec patience = { .tv_nsec = WITNESS_PATIENCE_NS };
		bool seen = TEMP_FAILURE_RETRY(sigtimedwait(&set, NULL, &patience)) == number;
		send(fd, &seen, 1, MSG_NOSIGNAL);
	}
	_exit(0);
}

sigset_t relay_prepare(bool for_program)
{
	sigemptyset(&relay.set);
	for (size_t i = 0; i < G_N_ELEMENTS(handled); i++) {
		sigaddset(&relay.set, handled[i]);
		sigaction(handled[i], NULL, &relay.old_actions[i]);
	}
	sigprocmask(SIG_BLOCK, &relay.set, &relay.old_mask);
	relay.prepared = true;
	relay.witness_fd = -1;
	int ends[2];
	if (for_program && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0) {
		relay.witness = fork();
		if (relay.witness == 0) {
			close(ends[0]);
			run_witness(ends[1]);
		}
		close(ends[1]);
		relay.witness_fd = ends[0];
	}
	return relay.old_mask;
}

void relay_leave(void)
{
	fd_close(&relay.witness_fd);
}

static bool reached_group(const siginfo_t *info)
{
	uint8_t byte = info->si_signo;
	if (send(relay.witness_fd, &byte, 1, MSG_NOSIGNAL) == 1 &&
	    read(relay.witness_fd, &byte, 1) == 1)
		return byte;
	return info->si_code == SI_KERNEL;
}

static void handle(int number, siginfo_t *info, void *context)
{
	int saved_errno = errno;
	if (number == SIGUSR2) {
		channel_request(relay.request_fd, REQUEST_SNAPSHOT);
	} else if (number != SIGQUIT) {
		channel_request(relay.request_fd, REQUEST_STOP);
		uint64_t now = clock_now_ns();
		if (!relay.first_stop_ns)
			relay.first_stop_ns = now;
		if (number == SIGINT && now - relay.first_stop_ns > IMPATIENCE_NS)
			relay.impatient = true;
	}
	// A program that signals its parent does not mean itself.
	bool from_program = info->si_code <= 0 && info->si_pid == relay.program;
	if (relay.program && number != SIGUSR2) {
		bool reached = reached_group(info) && getpgid(relay.program) == getpgrp();
		if (!reached && !from_program)
			kill(relay.program, number);
		// Both halves of a signal to rearview and then to its group are dealt with now.
		sigset_t set;
		sigemptyset(&set);
		sigaddset(&set, number);
		if (reached)
			sigtimedwait(&set, NULL, &(struct timespec){ 0 });
	}
	errno = saved_errno;
}

void relay_start(int socket, pid_t program)
{
	relay.request_fd = socket;
	relay.program = program;
	struct sigaction action = { .sa_sigaction = handle,
				    .sa_mask = relay.set,
				    .sa_flags = SA_SIGINFO | SA_RESTART };
	for (size_t i = 0; i < G_N_ELEMENTS(handled); i++) {
		int number = handled[i];
		// nohup is obeyed. SIGINT, which a script's `&` sets to be ignored, must still
		// work.
		bool left_alone =
			(number == SIGHUP && relay.old_actions[i].sa_handler == SIG_IGN) ||
			(number == SIGQUIT && !program);
		if (number == SIGPIPE || number == SIGXFSZ)
			signal(number, SIG_IGN);
		else if (!left_alone)
			sigaction(number, &action, NULL);
	}
	sigprocmask(SIG_UNBLOCK, &relay.set, NULL);
}

bool relay_is_impatient(void)
{
	return relay.impatient;
}

void relay_stop(void)
{
	if (!relay.prepared)
		return;
	relay.prepared = false;
	for (size_t i = 0; i < G_N_ELEMENTS(handled); i++) {
		// A late request for a snapshot, or a closed stderr, must not change the exit
		// status.
		if (handled[i] == SIGUSR2 || handled[i] == SIGPIPE)
			signal(handled[i], SIG_IGN);
		else
			sigaction(handled[i], &relay.old_actions[i], NULL);
	}
	sigprocmask(SIG_SETMASK, &relay.old_mask, NULL);
	fd_close(&relay.witness_fd);
	if (relay.witness > 0) {
		kill(relay.witness, SIGKILL); // It may be stopped.
		TEMP_FAILURE_RETRY(waitpid(relay.witness, NULL, 0));
	}
}
