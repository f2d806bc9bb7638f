#include "record/recording.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/conduit.h"
#include "base/io.h"
#include "base/pace.h"
#include "record/channel.h"
#include "record/filter.h"
#include "record/keeper.h"
#include "record/program.h"
#include "record/relay.h"
#include "record/replay.h"
#include "target/proc.h"

struct recording {
	const struct recording_options *options;
	struct workdir workdir;
	struct program program;
	pid_t keeper;
	int socket;
	struct inbox inbox;
	struct conduit *stream; // NULL unless it is live, and once it has ended.
	uint64_t stream_origin_ns; // 0 unless it is live.
	bool keep;
};

static bool fork_program(struct recording *recording, const char *path, sigset_t mask,
			 bool ignore_sigchld, GError **error)
{
	const struct recording_options *options = recording->options;
	struct program_options program = {
		path, options->program, options->stdout_to_stderr, options->quiet_program,
		mask, ignore_sigchld
	};
	return program_fork(&recording->program, &program, error);
}

static bool fork_keeper(struct recording *recording, const char *path, GError **error)
{
	const struct recording_options *options = recording->options;
	if (options->live && options->full_execution && !options->filter &&
	    !options->working_directory && strcmp(options->source, "calls") == 0) {
		recording->stream = conduit_new(error);
		if (!recording->stream)
			return false;
		recording->stream_origin_ns = clock_now_ns();
	}
	int ends[2] = { -1, -1 };
	bool made = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0;
	recording->socket = ends[0];
	g_auto(scoped_fd) socket = ends[1];
	fflush(NULL);
	pid_t pid = made ? fork() : -1;
	if (pid < 0)
		return fail_errno(error, "cannot start the recording process");
	if (recording->stream)
		conduit_choose_side(recording->stream, pid == 0);
	if (pid == 0) {
		fd_close(&recording->socket);
		fd_close(&recording->program.gate);
		relay_leave();
		keeper_run(&(struct keeper_brief){ options, &recording->workdir, path,
						   recording->program.pid, socket,
						   recording->stream });
		_exit(0);
	}
	recording->keeper = pid;
	recording->inbox.file = fdopen(fcntl(recording->socket, F_DUPFD_CLOEXEC, 0), "r");
	return recording->inbox.file || fail_errno(error, "cannot start the recording process");
}

static bool start(struct recording *recording, GError **error)
{
	const struct recording_options *options = recording->options;
	g_autofree char *path = options->program ? program_find(options->program[0], error) : NULL;
	if ((options->program && !path) || !proc_check_namespace(error))
		return false;
	sigset_t mask = relay_prepare(path);
	// While SIGCHLD is ignored, children cannot be waited for.
	bool ignore_sigchld = signal(SIGCHLD, SIG_DFL) == SIG_IGN;
	if (!workdir_create(&recording->workdir, options->working_directory, error) ||
	    (path && !fork_program(recording, path, mask, ignore_sigchld, error)) ||
	    !fork_keeper(recording, path, error))
		return false;
	relay_start(recording->socket, recording->program.pid);
	if (!inbox_await(&recording->inbox, REPORT_ATTACHED)) {
		g_propagate_error(error, g_steal_pointer(&recording->inbox.failure));
		return false;
	}
	return !path || program_go(&recording->program, path, error);
}

struct recording *recording_start(const struct recording_options *options,
				  recording_listener *listener, GError **error)
{
	g_autoptr(recording_t) recording = g_new(struct recording, 1);
	*recording = (struct recording){ options, .program.gate = -1, .socket = -1,
					 .inbox.listener = listener };
	return start(recording, error) ? g_steal_pointer(&recording) : NULL;
}

static struct replay replay_of(const struct recording *recording)
{
	const struct source_options *sources = &recording->options->sources;
	return (struct replay){ &recording->workdir, recording->inbox.manifest, sources->search,
				sources->extra, recording->stream_origin_ns };
}

static void *await_end(void *recording)
{
	inbox_await(&((struct recording *)recording)->inbox, -1);
	return NULL;
}

static bool decode_stream(struct recording *recording, struct trace *trace, struct sink *sink,
			  GError **error)
{
	struct replay replay = replay_of(recording);
	GThread *listener = g_thread_new("listener", await_end, recording);
	bool decoded = replay_stream(&replay, recording->stream, trace, sink,
				     recording->options->deck, error);
	if (!decoded)
		channel_request(recording->socket, REQUEST_STOP);
	g_clear_pointer(&recording->stream, conduit_free);
	g_thread_join(listener);
	return decoded;
}

// Lets a second Ctrl-C end a long decoding.
struct brake {
	struct sink sink;
	struct sink *next;
};

static bool brake_consume(struct sink *sink, const struct event *events, size_t count,
			  GError **error)
{
	struct sink *next = ((struct brake *)sink)->next;
	return relay_is_impatient() ? fail_with(error, ERROR_FAILED, "decoding was interrupted") :
				      next->consume(next, events, count, error);
}

static bool produce(void *data, struct trace *trace, struct sink *sink, GError **error)
{
	const struct recording *recording = data;
	struct replay replay = replay_of(recording);
	struct brake brake = { { brake_consume }, sink };
	return replay_run(&replay, trace, recording->stream_origin_ns ? sink : &brake.sink, error);
}

bool recording_decode(struct recording *recording, struct trace *trace, struct sink *sink,
		      GError **error)
{
	if (recording->stream_origin_ns && !decode_stream(recording, trace, sink, error))
		return false;
	await_end(recording);
	if (!recording->inbox.manifest && recording->stream_origin_ns)
		return true; // The calls have come, and the rest is a mishap.
	if (!recording->inbox.manifest) {
		g_propagate_error(error, g_steal_pointer(&recording->inbox.failure));
		return false;
	}
	pace_set(PACE_PATIENT); // The program may be running on.
	return filter_run(recording->options->filter, FILTER_MISS_KEEPS_ALL, produce, recording,
			  trace, sink, error);
}

const GError *recording_mishap(const struct recording *recording)
{
	return recording->inbox.failure;
}

const char *recording_keep(struct recording *recording)
{
	struct workdir *workdir = &recording->workdir;
	json_t *manifest = recording->inbox.manifest;
	// The keeper may have found the disk full, before the unfinished output gave its space
	// back.
	recording->keep = manifest && !recording->stream_origin_ns &&
			  (workdir_save(workdir, manifest, NULL) || workdir_is_saved(workdir));
	if (!recording->keep)
		return NULL;
	workdir_keep(workdir);
	return workdir->path;
}

static void dismiss_keeper(struct recording *recording)
{
	g_clear_pointer(&recording->stream, conduit_free);
	if (recording->keeper) {
		channel_request(recording->socket, REQUEST_LEAVE);
		shutdown(recording->socket, SHUT_WR);
		TEMP_FAILURE_RETRY(waitpid(recording->keeper, NULL, 0));
		recording->keeper = 0;
	}
	if (!recording->keep)
		workdir_tidy(&recording->workdir);
	workdir_clear(&recording->workdir);
}

int recording_wait(struct recording *recording)
{
	dismiss_keeper(recording);
	return program_wait(&recording->program);
}

void recording_free(struct recording *recording)
{
	if (!recording)
		return;
	recording_wait(recording);
	relay_stop();
	program_reap(&recording->program);
	inbox_clear(&recording->inbox);
	fd_close(&recording->socket);
	g_free(recording);
}
