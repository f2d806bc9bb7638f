#include "cli/capture.h"

static int run(char **words)
{
	return capture_main(&attach_command, words);
}

const struct command attach_command = {
	.name = "attach",
	.usage = "[options] [--pid PID[,PID...]]",
	.summary = "record a running process until a trigger fires",
	.description =
		"Records running processes, with their threads and children, within a budget for the slow-down. When a trigger fires, at Ctrl-C, after --duration or when the target ends, the last moments go to trace.fxt, and the target runs on as it was. SIGUSR2 sent to rearview takes a snapshot too. Without --pid, fzf offers a choice.\n\n"
		"The exit status is 3 if there was a trigger and it never fired.",
	.examples =
		"rearview attach --pid 1234 --trigger 'handle_request>2ms'\n"
		"rearview attach --pid 1234 --trigger handle_request --slowest 5 --duration 1m\n"
		"rearview attach --pid 1234 --trigger 'submit..reply>50ms' --key arg1\n"
		"rearview attach --pid 1234 --duration 0\n",
	.options = attach_options,
	.most_operands = 1,
	.run = run,
};
