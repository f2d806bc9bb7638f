#include "record/keeper.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/io.h"
#include "base/pace.h"
#include "record/album.h"
#include "record/filter_check.h"
#include "record/inlining.h"
#include "record/program.h"
#include "record/subjects.h"
#include "record/survey.h"
#include "target/proc.h"
#include "trace/json_fields.h"

// The descriptors that the loop waits on: these, then one for each subject.
enum {
	SLOT_FRONT = ROLE_COUNT,
	SLOT_STOP,
	SLOT_SUBJECTS,
};

enum end {
	END_NOT_YET,
	END_TRIGGER,
	END_DURATION,
	END_INTERRUPT,
	END_SUBJECTS,
	END_FAILURE,
};

struct keeper {
	const struct keeper_brief *brief;
	const struct recording_options *options;
	struct source_options sources;
	struct outbox outbox;
	struct hits hits;
	struct matcher *matcher;
	struct crew *crew;
	struct inlining *inlining;
	struct album album;
	struct subjects subjects;
	struct pollfd *fds;
	json_t *manifest;
	char **only; // Those of `sources`, if the filter has added to the user's.
	uint64_t deadline_ns, matcher_due_ns;
	bool stop_asked, front_gone, may_leave;
};

static int stop_event = -1;

// Handlers, unlike a mask or SIG_IGN, do not pass to a program that a source starts.
static void on_signal(int number)
{
	int saved_errno = errno;
	if (number == SIGINT || number == SIGTERM || number == SIGHUP)
		eventfd_write(stop_event, 1);
	errno = saved_errno;
}

static void raise_limit(int resource)
{
	struct rlimit limit;
	if (getrlimit(resource, &limit) == 0)
		setrlimit(resource, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

static void leave_the_front(void)
{
	setsid();
	prctl(PR_SET_NAME, "rearview-keeper");
	close_inherited_descriptors();
	redirect_to_null(STDIN_FILENO);
	redirect_to_null(STDOUT_FILENO);
	raise_limit(RLIMIT_NOFILE);
	raise_limit(RLIMIT_FSIZE);
	raise_limit(RLIMIT_MEMLOCK);

	stop_event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	static const int caught[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR2, SIGPIPE, SIGXFSZ };
	for (size_t i = 0; i < G_N_ELEMENTS(caught); i++)
		sigaction(caught[i],
			  &(struct sigaction){ .sa_handler = on_signal, .sa_flags = SA_RESTART },
			  NULL);
	// Sources take SIGCHLD through a signalfd, so no thread may ever have it unblocked.
	sigset_t blocked;
	sigemptyset(&blocked);
	sigaddset(&blocked, SIGCHLD);
	sigprocmask(SIG_SETMASK, &blocked, NULL);
}

static bool call_is_open(void *keeper, pid_t tid, uint32_t stack, uint64_t entry_ns)
{
	return crew_call_is_open(((struct keeper *)keeper)->crew, tid, stack, entry_ns);
}

static json_t *command_json(const struct recording_options *options)
{
	g_auto(GStrv) words = options->program ?
				      g_strdupv(options->program) :
				      proc_words(proc_live_id(options->pids[0]), "cmdline");
	// A program that has given itself a title leaves the rest of its arguments' room empty.
	for (size_t count = g_strv_length(words); !options->program && count && !*words[count - 1];
	     count--)
		g_clear_pointer(&words[count - 1], g_free);
	g_autoptr(GString) line = g_string_new(NULL);
	for (char **word = words; *word; word++) {
		bool plain = **word && !strpbrk(*word, " \t\n'\"\\$`&|;<>()*?[]{}#~!");
		g_autofree char *shown =
			plain || !words[1] ? g_strdup(*word) : g_shell_quote(*word);
		g_string_append_printf(line, "%s%s", word == words ? "" : " ", shown);
	}
	return text_json(line->str);
}

// The filter's functions get probes whatever --only says, and keep them whatever the budget does.
static bool provide_for_filter(struct keeper *keeper, const struct survey *survey, GError **error)
{
	struct source_options *sources = &keeper->sources;
	sources->kept = filter_check(keeper->options, survey, &keeper->outbox, error);
	if (sources->kept && sources->only) {
		g_autoptr(GStrvBuilder) only = g_strv_builder_new();
		g_strv_builder_addv(only, (const char **)sources->only);
		g_strv_builder_addv(only, (const char **)sources->kept);
		sources->only = keeper->only = g_strv_builder_end(only);
	}
	return sources->kept;
}

static bool attach(struct keeper *keeper, GError **error)
{
	const struct keeper_brief *brief = keeper->brief;
	const struct triggers *triggers = keeper->hits.triggers;
	if (!brief->program)
		pace_set(PACE_PATIENT);
	// It holds the modules open, so the sources need not read them again.
	g_autoptr(survey_t) survey =
		triggers->count || keeper->options->filter ?
			survey_new(keeper->options, brief->program_path, true) :
			NULL;
	if (keeper->options->filter && !provide_for_filter(keeper, survey, error))
		return false;
	keeper->crew = crew_new(keeper->options, &keeper->sources, keeper->matcher, &keeper->outbox,
				error);
	if (!keeper->crew)
		return false;
	if (triggers->count &&
	    !survey_check(survey, triggers, brief->program, &keeper->outbox, error))
		return false;
	for (size_t i = 0; i < keeper->subjects.count; i++)
		if (!crew_add_process(keeper->crew, keeper->subjects.pids[i], brief->program,
				      error))
			return false;
	if (survey)
		keeper->inlining = inlining_start(survey, triggers);
	// A keeper that waits for a CPU holds up the threads that it has stopped, and lets rings
	// overflow.
	pace_raise_priority();
	keeper->album.live_ns = clock_now_ns();
	uint64_t duration = keeper->options->duration_ns;
	if (keeper->sources.stacks_only || (duration && duration < INT64_MAX))
		keeper->deadline_ns = keeper->album.live_ns + duration;
	outbox_report(&keeper->outbox, REPORT_ATTACHED, "%s", "");
	return true;
}

static void read_requests(struct keeper *keeper)
{
	char requests[64];
	ssize_t count = recv(keeper->outbox.fd, requests, sizeof(requests), MSG_DONTWAIT);
	keeper->front_gone |= count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR);
	for (ssize_t i = 0; i < count; i++) {
		keeper->stop_asked |= requests[i] != REQUEST_SNAPSHOT;
		keeper->may_leave |= requests[i] == REQUEST_LEAVE;
		uint64_t now = clock_now_ns();
		if (requests[i] == REQUEST_SNAPSHOT)
			hits_add(&keeper->hits,
				 &(struct hit){ HIT_MANUAL, .time_ns = now, .due_ns = now });
	}
}

static struct pollfd front_slot(const struct keeper *keeper)
{
	return (struct pollfd){ keeper->outbox.fd,
				.events = POLLIN | (keeper->outbox.waiting->len ? POLLOUT : 0) };
}

static void wait_for_work(struct keeper *keeper)
{
	struct pollfd *fds = keeper->fds;
	uint64_t until = crew_prepare_wait(keeper->crew, fds), now = clock_now_ns();
	until = MIN(until, MIN(keeper->deadline_ns, keeper->matcher_due_ns));
	// A full recording has its one snapshot at the end, and only a last hit can bring that on.
	if (!keeper->sources.full_directory)
		until = MIN(until, hits_due_ns(&keeper->hits));
	else if (hits_complete(&keeper->hits, UINT64_MAX))
		until = MIN(until, now + NS_PER_MS);
	uint64_t wait = MIN(until - MIN(until, now), NS_PER_S);
	fds[SLOT_FRONT] = front_slot(keeper);
	fds[SLOT_STOP] = (struct pollfd){ stop_event, .events = POLLIN };
	struct timespec timeout = { (time_t)(wait / NS_PER_S), (long)(wait % NS_PER_S) };
	pace_set(PACE_PROMPT);
	if (ppoll(fds, SLOT_SUBJECTS + keeper->subjects.count, &timeout, NULL) <= 0)
		return;
	keeper->stop_asked |= fds[SLOT_STOP].revents;
	if (fds[SLOT_FRONT].revents) {
		outbox_flush(&keeper->outbox);
		read_requests(keeper);
	}
	subjects_update(&keeper->subjects, &keeper->outbox);
}

static bool save_manifest(struct keeper *keeper, GError **error)
{
	album_describe(&keeper->album, &keeper->hits, keeper->manifest);
	json_object_set_new(keeper->manifest, "watched", matcher_statistics(keeper->matcher));
	return workdir_save(keeper->brief->workdir, keeper->manifest, error);
}

static enum end step(struct keeper *keeper, GError **error)
{
	wait_for_work(keeper);
	uint64_t now = clock_now_ns();
	if (!crew_poll(keeper->crew, keeper->fds, error))
		return END_FAILURE;
	inlining_report(keeper->inlining, &keeper->outbox);
	keeper->matcher_due_ns = matcher_advance(keeper->matcher, now);
	now = clock_now_ns();
	if (hits_complete(&keeper->hits, now))
		return END_TRIGGER;
	if (!keeper->subjects.alive || crew_is_finished(keeper->crew))
		return END_SUBJECTS;
	if (keeper->stop_asked || keeper->front_gone)
		return END_INTERRUPT;
	if (now >= keeper->deadline_ns)
		return END_DURATION;
	if (keeper->sources.full_directory || hits_due_ns(&keeper->hits) > now)
		return END_NOT_YET;
	if (!album_take(&keeper->album, keeper->crew, &keeper->hits, "a trigger fired", error))
		return END_FAILURE;
	// So that what is on disk can be decoded whatever happens next. The last one is checked.
	if (!keeper->brief->workdir->temporary) {
		crew_describe(keeper->crew, keeper->manifest);
		save_manifest(keeper, NULL);
	}
	return END_NOT_YET;
}

static json_t *ending_of(struct keeper *keeper, enum end end)
{
	static const char *const endings[][2] = {
		[END_TRIGGER] = { "trigger", "a trigger fired" },
		[END_DURATION] = { "duration", "the time was up" },
		[END_INTERRUPT] = { "interrupt", "the recording was stopped" },
		[END_FAILURE] = { "failure", "the recording failed" },
	};
	// A source may hear of a death an instant before the pidfd does.
	struct subjects *subjects = &keeper->subjects;
	if (subjects->alive &&
	    poll(subjects->fds, subjects->count, end == END_SUBJECTS ? 20 : 0) > 0)
		subjects_update(subjects, &keeper->outbox);
	if (end == END_SUBJECTS && subjects->alive)
		return json_pack("{ss ss}", "kind", "gone", "text", "nothing was left to record");
	if (end == END_SUBJECTS || (end != END_FAILURE && !subjects->alive))
		return subjects_ending(subjects);
	return json_pack("{ss ss}", "kind", endings[end][0], "text", endings[end][1]);
}

// A full recording is written from the start, and a program may empty TMPDIR meanwhile. The
// snapshot would make the folder anew, and pass for one in which nothing happened.
static bool check_stored(const struct source_options *sources, GError **error)
{
	return !sources->full_directory || sources->stream ||
	       g_file_test(sources->full_directory, G_FILE_TEST_IS_DIR) ||
	       fail_with(
		       error, ERROR_GONE,
		       "%s was removed while it was being recorded into; record again, in a place that is left alone",
		       sources->directory);
}

// Takes the last snapshot, if one is called for, and lets the processes go.
static void conclude(struct keeper *keeper, enum end end, GError **error)
{
	json_t *ending = ending_of(keeper, end);
	pid_t receiver = crew_last_receiver(keeper->crew, (pid_t)field_count(ending, "pid"),
					    (int)field_count(ending, "signal"));
	if (receiver)
		field_set_count(ending, "tid", receiver);
	json_object_set_new(keeper->manifest, "ending", ending);
	uint64_t now = clock_now_ns();
	if (end != END_TRIGGER && !*error && crew_poll(keeper->crew, NULL, error))
		matcher_finish(keeper->matcher, now);
	// The last moments of a crash are kept even if triggers have fired before.
	bool crashed = !keeper->subjects.alive && keeper->subjects.last_status;
	bool wanted =
		!keeper->album.entries->len || hits_due_ns(&keeper->hits) != UINT64_MAX || crashed;
	bool abandoned =
		keeper->may_leave || (keeper->front_gone && keeper->brief->workdir->temporary);
	if (wanted && !abandoned && check_stored(&keeper->sources, *error ? NULL : error))
		album_take(&keeper->album, keeper->crew, &keeper->hits, field_text(ending, "text"),
			   *error ? NULL : error);
	crew_describe(keeper->crew, keeper->manifest);
	g_clear_pointer(&keeper->crew, crew_free);
	inlining_finish(g_steal_pointer(&keeper->inlining), &keeper->outbox);
	outbox_report(&keeper->outbox, REPORT_FINISHED, "%s",
		      keeper->subjects.alive && !keeper->sources.stacks_only &&
				      end != END_INTERRUPT ?
			      "the program is released, and runs on at full speed" :
			      "");
	// The front gets its own copy, so it can do without the file.
	bool needed = !*error && !keeper->brief->workdir->temporary;
	if (keeper->album.entries->len)
		save_manifest(keeper, needed ? error : NULL);
}

static void record(struct keeper *keeper, GError **error)
{
	g_autofree char *full =
		keeper->options->full_execution ? album_next_folder(&keeper->album, error) : NULL;
	keeper->sources.full_directory = full;
	if (*error || !attach(keeper, error)) {
		g_clear_pointer(&keeper->crew, crew_free);
		return;
	}
	enum end end;
	do
		end = step(keeper, error);
	while (end == END_NOT_YET);
	conclude(keeper, end, error);
}

// Stays until the front is done with the working directory, so as to remove it if the front dies.
static void linger(struct keeper *keeper)
{
	while (!keeper->front_gone && !keeper->may_leave) {
		struct pollfd fd = front_slot(keeper);
		poll(&fd, 1, -1);
		outbox_flush(&keeper->outbox);
		read_requests(keeper);
	}
	if (!keeper->may_leave)
		workdir_tidy(keeper->brief->workdir);
}

void keeper_run(const struct keeper_brief *brief)
{
	leave_the_front();
	const struct recording_options *options = brief->options;
	g_autoptr(triggers_t) none =
		triggers_new(&(struct trigger_options){ .slower_than_ns = NO_DURATION }, NULL);
	const struct triggers *triggers = options->triggers ? options->triggers : none;
	size_t count = brief->program ? 1 : options->pid_count;
	g_autofree struct pollfd *fds = g_new0(struct pollfd, SLOT_SUBJECTS + count);
	g_autoptr(GString) waiting = g_string_new(NULL);
	g_autoptr(json_t) manifest =
		json_pack("{so sI sI sO*}", "command", command_json(options), "clock_ns",
			  (json_int_t)clock_now_ns(), "unix_us", (json_int_t)g_get_real_time(),
			  "options", options->sources.extra);

	struct keeper keeper = { brief,
				 options,
				 options->sources,
				 { brief->socket, waiting },
				 .fds = fds,
				 .manifest = manifest,
				 .deadline_ns = UINT64_MAX };
	keeper.sources.directory = brief->workdir->data;
	keeper.sources.stream = brief->stream;
	keeper.sources.watches = (const struct watch *const *)triggers->watches->pdata;
	keeper.sources.watch_count = triggers->watches->len;
	keeper.sources.watch_pause_ns = triggers_slow_ns(triggers);
	hits_init(&keeper.hits, triggers);
	keeper.matcher = matcher_new(&keeper.hits, call_is_open, &keeper);
	album_init(&keeper.album, brief->workdir, &keeper.outbox);
	subjects_init(&keeper.subjects, brief->program ? &brief->program : options->pids, count,
		      fds + SLOT_SUBJECTS);

	g_autoptr(GError) error = NULL;
	record(&keeper, &error);
	outbox_result(&keeper.outbox, keeper.album.entries->len ? manifest : NULL, error);
	linger(&keeper);
	subjects_clear(&keeper.subjects);
	album_clear(&keeper.album);
	matcher_free(keeper.matcher);
	hits_clear(&keeper.hits);
	g_strfreev(keeper.sources.kept);
	g_strfreev(keeper.only);
}
