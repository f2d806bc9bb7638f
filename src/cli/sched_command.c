#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/units.h"
#include "cli/command.h"
#include "cli/reading.h"
#include "cli/standard_output.h"
#include "cli/ui.h"
#include "formats/output.h"
#include "record/program.h"
#include "record/relay.h"
#include "sched/ftrace_collector.h"

#define DEFAULT_EVENTS \
	"sched:sched_switch,sched:sched_wakeup,sched:sched_wakeup_new,sched:sched_migrate_task"

enum {
	DEFAULT_BUFFER_BYTES = 4 << 20,
	// Above the load that it records, so that the buffers are drained in time.
	COLLECTOR_NICENESS = -10,
};

struct settings {
	const char *folder, *output;
	uint64_t duration_ns;
	char **events;
	struct collector_options collector;
};

// SchedViz's flags are bare numbers, in a unit of their own.
static char *with_unit(const char *text, const char *unit)
{
	bool is_bare = *text && !text[strspn(text, "0123456789.")];
	return g_strconcat(text, is_bare ? unit : "", NULL);
}

static bool parse_seconds(const char *text, void *field, GError **error)
{
	g_autofree char *whole = with_unit(text, "s");
	return duration_parse(whole, field, error) &&
	       (*(uint64_t *)field ||
		fail_with(
			error, ERROR_USAGE,
			"the time must be above 0; without the option, recording goes on until Ctrl-C"));
}

static bool parse_kilobytes(const char *text, void *field, GError **error)
{
	g_autofree char *whole = with_unit(text, "k");
	return size_parse(whole, field, error) &&
	       (*(uint64_t *)field || fail_with(error, ERROR_USAGE, "the size must be above 0"));
}

#define FIELD(name) offsetof(struct settings, name)

static const struct option_group own = {
	"Options",
	(const struct option_spec[]){
		{ "output", 'o', OPTION_TEXT, FIELD(output), "FILE",
		  .help = "Write this file (trace.fxt); .tar.gz makes a SchedViz archive" },
		{ "out", 0, OPTION_TEXT, FIELD(folder), "DIR",
		  .help = "Write a SchedViz archive, DIR/trace.tar.gz" },
		{ "capture-seconds", 0, OPTION_CUSTOM, FIELD(duration_ns), "SECONDS",
		  .parse = parse_seconds, .help = "Stop after this long; 250ms works too" },
		{ "duration", 0, OPTION_CUSTOM, FIELD(duration_ns), "TIME", .parse = parse_seconds,
		  .help = "The same" },
		{ "events", 0, OPTION_LIST, FIELD(events), "LIST",
		  .help = "Tracepoints, with commas and wildcards, as in 'sched:*,irq:*'. By default switches, wakeups and migrations. May repeat" },
		{ "buffer-size", 0, OPTION_CUSTOM, FIELD(collector.buffer_bytes), "KB",
		  .parse = parse_kilobytes,
		  .help = "The kernel's buffer for each CPU (4096); 16M works too" },
		{ "keep-last", 0, OPTION_FLAG, FIELD(collector.keep_last),
		  .help = "Keep only the last buffer's worth of events, however long it runs" },
		{ "kernel-trace-root", 0, OPTION_TEXT, FIELD(collector.trace_root), "DIR",
		  .help = "Where tracefs is mounted; by default it is found, or mounted privately" },
		{ "kernel-devices-root", 0, OPTION_TEXT, FIELD(collector.devices_root), "DIR",
		  .help = "Where the CPUs' topology is (/sys/devices)" },
		{ 0 },
	},
};

// An archive gets the kernel's own pages; any other format gets their events.
struct target {
	struct outfile *archive;
	bool packs_itself;
	struct output *output;
};

static bool target_open(struct target *target, const char *path, GError **error)
{
	const struct writer_type *type = writer_type_of_path(path);
	if (!type || !g_str_equal(type->name, "schedviz"))
		return (target->output = output_open(path, NULL, error));
	enum compression compression = compression_of_path(path);
	target->packs_itself = compression == COMPRESSION_GZIP;
	target->archive =
		outfile_open(path, target->packs_itself ? COMPRESSION_NONE : compression, error);
	return target->archive;
}

static bool target_write(const struct target *target, struct collected *collected, GError **error)
{
	if (target->archive) {
		uint64_t broken_links = 0;
		if (!archive_pack(collected->capture, &collected->extras, target->packs_itself,
				  target->archive, &broken_links, error))
			return false;
		if (broken_links)
			ui_warn(BROKEN_LINKS_WARNING, count_text(broken_links).text);
		return outfile_commit(target->archive, error);
	}
	g_autoptr(trace_t) trace = trace_new();
	json_object_update(trace_notes(trace), (json_t *)collected->extras.notes);
	json_object_set(trace_notes(trace), "topology", (json_t *)collected->extras.topology);
	g_autoptr(emitter_t) out = emitter_new(trace, output_start(target->output, trace));
	bool done = capture_decode(collected->capture, out, error) && emitter_flush(out, error) &&
		    output_finish(target->output, error);
	ui_trace_warnings(trace);
	return done;
}

static void sum_up(const char *path, const struct collected *collected)
{
	const struct capture *capture = collected->capture;
	ui_line("Wrote %s, from %s events on %zu CPU%s, recorded for %s.",
		stdout_is_named(path) ? "standard output" : path,
		count_text(collected->totals.read).text, collected->cpu_count,
		plural(collected->cpu_count), duration_text(capture->end - capture->start).text);
	if (collected->totals.overwritten)
		ui_line("%s earlier events were overwritten; the trace begins where every CPU has all of its own.",
			count_text(collected->totals.overwritten).text);
	if (collected->totals.dropped)
		ui_warn("%s events were lost to full buffers, and their time counts as unknown; raise --buffer-size",
			count_text(collected->totals.dropped).text);
}

struct session {
	const struct settings *settings;
	const char *path;
	char **words; // Of the program, or NULL.
	char *program_path;
	struct program program;
	int requests[2]; // The relay writes to the second.
	int children; // A signalfd for SIGCHLD.
	int news; // Readable when either of those is.
	struct target target;
	struct ftrace_collector *collector;
};

// Whether a signal has asked for the end, or the program has ended.
static bool is_over(const struct session *session)
{
	char request;
	if (read(session->requests[0], &request, 1) == 1)
		return true;
	struct signalfd_siginfo info;
	siginfo_t ended = { 0 };
	pid_t pid = session->program.pid;
	return read(session->children, &info, sizeof(info)) == sizeof(info) && pid &&
	       waitid(P_PID, pid, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && ended.si_pid;
}

static bool add_news(const struct session *session, int fd)
{
	return epoll_ctl(session->news, EPOLL_CTL_ADD, fd,
			 &(struct epoll_event){ .events = EPOLLIN }) == 0;
}

static bool watch_signals(struct session *session, GError **error)
{
	sigset_t child;
	sigemptyset(&child);
	sigaddset(&child, SIGCHLD);
	sigprocmask(SIG_BLOCK, &child, NULL);
	if ((session->children = signalfd(-1, &child, SFD_CLOEXEC | SFD_NONBLOCK)) < 0 ||
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, session->requests) <
		    0 ||
	    (session->news = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
	    !add_news(session, session->children) || !add_news(session, session->requests[0]))
		return fail_errno(error, "cannot watch for signals");
	relay_start(session->requests[1], session->program.pid);
	return true;
}

// The program is forked first, so that it inherits none of the recording's descriptors or limits.
static bool begin(struct session *session, GError **error)
{
	struct program_options options = {
		.path = session->program_path,
		.words = session->words,
		.stdout_to_stderr = stdout_is_named(session->path),
		.mask = relay_prepare(session->words),
		.ignore_sigchld = signal(SIGCHLD, SIG_DFL) == SIG_IGN,
	};
	if ((session->words && !program_fork(&session->program, &options, error)) ||
	    !watch_signals(session, error))
		return false;
	setpriority(PRIO_PROCESS, 0, MIN(COLLECTOR_NICENESS, getpriority(PRIO_PROCESS, 0)));
	if (!ftrace_collector_start(session->collector, error))
		return false;
	ui_status("Attached. Recording the scheduler; press Ctrl-C to stop.");
	return !session->words || program_go(&session->program, session->program_path, error);
}

static json_t *notes_of(char **words)
{
	g_autofree char *command = words ? g_strjoinv(" ", words) : NULL;
	return command ? json_pack("{so}", "command", text_json(command)) : json_object();
}

static bool record(struct session *session, GError **error)
{
	int niceness = getpriority(PRIO_PROCESS, 0);
	if (!begin(session, error))
		return false;
	uint64_t duration_ns = session->settings->duration_ns;
	uint64_t until_ns = duration_ns ? clock_now_ns() + MIN(duration_ns, INT64_MAX) : UINT64_MAX;
	g_autoptr(GError) problem = NULL;
	while (ftrace_collector_run(session->collector, session->news, until_ns, &problem) &&
	       clock_now_ns() < until_ns && !is_over(session))
		;
	struct collected collected;
	ftrace_collector_stop(session->collector, &collected, problem ? NULL : &problem);
	setpriority(PRIO_PROCESS, 0, niceness);
	ui_status("Finished recording.");
	g_autoptr(json_t) notes = notes_of(session->words);
	collected.extras.notes = notes;
	if (!target_write(&session->target, &collected, error))
		return false;
	sum_up(session->path, &collected);
	if (problem)
		g_propagate_prefixed_error(error, g_error_copy(problem), "recording ended early: ");
	return !problem;
}

// All that can be refused is refused here, before anything changes.
static bool prepare(struct session *session, const struct collector_options *options,
		    GError **error)
{
	if (session->words && !(session->program_path = program_find(session->words[0], error)))
		return false;
	session->collector = ftrace_collector_new(options, error);
	if (!session->collector)
		return false;
	const char *folder = session->settings->folder;
	if (folder && g_mkdir_with_parents(folder, 0755) != 0)
		return fail_errno(error, "cannot make the folder %s", folder);
	return target_open(&session->target, session->path, error);
}

// A program that outlasts the recording is waited for, and still gets its signals.
static void session_end(struct session *session)
{
	ftrace_collector_free(session->collector);
	outfile_free(session->target.archive);
	output_free(session->target.output);
	g_free(session->program_path);
	program_wait(&session->program);
	relay_stop();
	program_reap(&session->program);
	fd_close(&session->news);
	fd_close(&session->children);
	fd_close(&session->requests[0]);
	fd_close(&session->requests[1]);
}

static char **split_events(char **lists)
{
	g_autofree char *joined = lists ? g_strjoinv(",", lists) : g_strdup(DEFAULT_EVENTS);
	g_auto(GStrv) words = g_strsplit_set(joined, ", \t\r\n", -1);
	g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
	for (char **word = words; *word; word++)
		if (**word)
			g_strv_builder_add(builder, *word);
	return g_strv_builder_end(builder);
}

static int run(char **words)
{
	struct settings settings = { .collector = { .buffer_bytes = DEFAULT_BUFFER_BYTES,
						    .devices_root = "/sys/devices" } };
	char **operands = command_parse(&sched_command, words, &settings);
	if (settings.folder && settings.output)
		return ui_usage("give only one of --out and --output");
	g_auto(GStrv) events = split_events(settings.events);
	if (!*events)
		return ui_usage(
			"--events names no event; without it, the scheduler's are recorded");
	settings.collector.events = (const char **)events;
	g_autofree char *path = settings.folder ?
					g_build_filename(settings.folder, "trace.tar.gz", NULL) :
					g_strdup(settings.output ?: DEFAULT_TRACE);

	struct session session = { &settings,
				   path,
				   *operands ? operands : NULL,
				   .program.gate = -1,
				   .requests = { -1, -1 },
				   .children = -1,
				   .news = -1 };
	g_autoptr(GError) error = NULL;
	bool done = prepare(&session, &settings.collector, &error) && record(&session, &error);
	int status = done ? 0 : ui_fail(error);
	session_end(&session);
	return status;
}

const struct command sched_command = {
	.name = "sched",
	.usage = "[options] [-- PROGRAM [ARG...]]",
	.summary = "record the kernel scheduler",
	.description =
		"Records which thread ran on each CPU, who woke it and how long it waited, for the whole machine. It ends after the time given, when PROGRAM ends, or at Ctrl-C. It takes root, and leaves the kernel's tracing as it found it.\n\n"
		"When a buffer is full, new events are dropped and counted. The options of SchedViz's collector all work.",
	.examples = "sudo rearview sched --capture-seconds 5\n"
		    "sudo rearview sched --out results -- make -j8\n"
		    "sudo rearview sched --keep-last --events 'sched:*,irq:*'",
	.options = (const struct option_use[]){ { &own, 0 }, { 0 } },
	.takes_program = true,
	.run = run,
};
