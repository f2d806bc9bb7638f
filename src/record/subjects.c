#include "record/subjects.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/io.h"
#include "source/watch.h"

enum {
	STAT_STATE_FIELD = 3,
	STAT_EXIT_CODE_FIELD = 52,
};

// The first 64 bytes of struct pidfd_info, of Linux 6.15.
struct exit_info {
	uint64_t mask;
	uint8_t unused[52];
	int32_t exit_code;
};

#define EXIT_INFO_GET _IOWR(0xff, 11, struct exit_info)
#define EXIT_INFO_WANTED 8U

void subjects_init(struct subjects *subjects, const pid_t *pids, size_t count, struct pollfd *fds)
{
	*subjects = (struct subjects){ count, count, pids, fds, .last_status = -1 };
	// Before Linux 5.3 this fails, and a recording lasts until the descendants have ended too.
	for (size_t i = 0; i < count; i++)
		fds[i] = (struct pollfd){ (int)syscall(SYS_pidfd_open, pids[i], 0),
					  .events = POLLIN };
}

void subjects_clear(struct subjects *subjects)
{
	for (size_t i = 0; i < subjects->count; i++)
		fd_close(&subjects->fds[i].fd);
}

// /proc knows it until the parent has waited, and a recent kernel's pidfd afterwards.
static int exit_status(pid_t pid, int pidfd)
{
	g_autofree char *stat = file_text("/proc/%d/stat", pid);
	const char *rest = stat ? strrchr(stat, ')') : NULL;
	g_auto(GStrv) fields = g_strsplit(rest && rest[1] ? rest + 2 : "", " ", -1);
	size_t index = STAT_EXIT_CODE_FIELD - STAT_STATE_FIELD;
	if (g_strv_length(fields) > index && *fields[0] == 'Z')
		return (int)strtol(fields[index], NULL, 10);
	struct exit_info info = { .mask = EXIT_INFO_WANTED };
	bool known = ioctl(pidfd, EXIT_INFO_GET, &info) == 0 && (info.mask & EXIT_INFO_WANTED);
	return known ? info.exit_code : -1;
}

void subjects_update(struct subjects *subjects, struct outbox *outbox)
{
	for (size_t i = 0; i < subjects->count; i++) {
		struct pollfd *fd = &subjects->fds[i];
		if (fd->fd < 0 || !fd->revents)
			continue;
		subjects->last_pid = subjects->pids[i];
		subjects->last_status = exit_status(subjects->pids[i], fd->fd);
		subjects->alive--;
		fd_close(&fd->fd);
		int status = subjects->last_status;
		if (!subjects->alive || status < 0 || !WIFSIGNALED(status))
			continue;
		g_autofree char *name = signal_name(WTERMSIG(status));
		outbox_report(outbox, REPORT_WARNING, "process %d was killed by %s",
			      subjects->last_pid, name);
	}
}

json_t *subjects_ending(const struct subjects *subjects)
{
	int status = subjects->last_status;
	if (status < 0)
		return json_pack("{ss ss}", "kind", "gone", "text", "the program ended");
	if (WIFEXITED(status))
		return json_pack(
			"{ss si si so}", "kind", "exit", "pid", subjects->last_pid, "status",
			WEXITSTATUS(status), "text",
			json_sprintf("the program exited with status %d", WEXITSTATUS(status)));
	g_autofree char *name = signal_name(WTERMSIG(status));
	return json_pack("{ss si si ss so}", "kind", "signal", "pid", subjects->last_pid, "signal",
			 WTERMSIG(status), "name", name, "text",
			 json_sprintf("the program was killed by %s", name));
}
