#include "cli/recorder.h"

#include "cli/exhaustion.h"
#include "cli/ui.h"
#include "record/program.h"
#include "symbols/module.h"

const struct option_group pid_options = {
	"What to record",
	(const struct option_spec[]){
		{ "pid", 'p', OPTION_PIDS, 0, "PID[,PID...]",
		  .help = "The running processes to record" },
		{ 0 },
	},
};

const struct option_group selection_options = {
	"What to record",
	(const struct option_spec[]){
		{ "only", 0, OPTION_LIST, offsetof(struct source_options, only), "GLOB",
		  .help = "Trace only these functions: NAME, NAME@MODULE or @MODULE. May repeat" },
		{ "skip", 0, OPTION_LIST, offsetof(struct source_options, skip), "GLOB",
		  .help = "Do not trace these functions. May repeat" },
		{ 0 },
	},
};

const struct option_group thread_options = {
	"What to record",
	(const struct option_spec[]){
		{ "main-thread", 0, OPTION_FLAG, offsetof(struct source_options, main_thread),
		  .help = "Leave out the other threads" },
		{ "no-children", 0, OPTION_FLAG, offsetof(struct source_options, no_children),
		  .help = "Leave out descendants, present and future" },
		{ 0 },
	},
};

const struct option_group search_options = {
	"Symbols",
	(const struct option_spec[]){
		{ "debug-dir", 0, OPTION_LIST, offsetof(struct module_search, debug_dirs), "DIR",
		  .help = "Look here too for binaries and separate debug files. May repeat" },
		{ 0 },
	},
};

bool recorder_choose(struct recording_options *options, char **program, const struct pid_list *pids,
		     const char *event, GError **error)
{
	if (!*program == !pids->count)
		return fail_with(error, ERROR_USAGE,
				 "name %s PROGRAM to run, or a process with --pid%s",
				 *program ? "either a" : "a", *program ? ", not both" : "");
	if (!options->duration_ns)
		return fail_with(
			error, ERROR_USAGE,
			"--duration 0 leaves no time for %s; `rearview attach --duration 0` shows the stacks of one moment",
			event);
	if (options->duration_ns == DURATION_NOT_GIVEN)
		options->duration_ns = 0;
	options->program = *program ? program : NULL;
	options->pids = pids->pids;
	options->pid_count = pids->count;
	return true;
}

static void print_notices(enum report_kind kind, const char *text)
{
	if (kind == REPORT_NOTICE)
		ui_notice("%s", text);
	else if (kind == REPORT_WARNING)
		ui_warn("%s", text);
}

static void print_steps(enum report_kind kind, const char *text)
{
	switch (kind) {
	case REPORT_NOTICE:
	case REPORT_WARNING:
		print_notices(kind, text);
		break;
	case REPORT_ATTACHED:
		ui_status("Attached. Press Ctrl-C to stop recording.");
		break;
	case REPORT_SNAPSHOT:
		ui_status("Snapshot taken: %s.", text);
		break;
	case REPORT_FINISHED:
		ui_status("Finished recording.");
		if (*text)
			ui_notice("%s", text);
		break;
	}
}

static void print_ends(enum report_kind kind, const char *text)
{
	if (kind != REPORT_SNAPSHOT)
		print_steps(kind, kind == REPORT_FINISHED ? "" : text);
}

int recorder_fail(const struct recording_options *options, const GError *error)
{
	int status = ui_fail(error);
	if (error->domain == PROGRAM_ERROR)
		return error->code;
	return options->program && status == EXIT_FAILED ? EXIT_OWN_FAILURE : status;
}

struct recording *recorder_start(const struct recording_options *options, enum recorder_steps steps,
				 int *status)
{
	if (options->program)
		exhaustion_set_status(EXIT_OWN_FAILURE);
	g_autoptr(GError) error = NULL;
	struct recording *recording = recording_start(options,
						      steps == STEPS_ALL  ? print_steps :
						      steps == STEPS_ENDS ? print_ends :
									    print_notices,
						      &error);
	if (!recording)
		*status = recorder_fail(options, error);
	return recording;
}

int recorder_end(struct recording *recording, const struct recording_options *options,
		 const GError *failure)
{
	ui_progress_end();
	const GError *mishap = recording_mishap(recording);
	int status = mishap ? recorder_fail(options, mishap) : 0;
	if (failure) {
		status = recorder_fail(options, failure);
		const char *path = recording_keep(recording);
		g_autofree char *quoted = path ? g_shell_quote(path) : NULL;
		if (path)
			ui_warn("the recording is kept; to decode it:\n  rearview decode --working-directory %s -o FILE",
				quoted);
	}
	int own = recording_wait(recording);
	recording_free(recording);
	return status ? status : own;
}
