#include "cli/capture.h"

static int run(char **words)
{
	return capture_main(&run_command, words);
}

const struct command run_command = {
	.name = "run",
	.usage = "[options] [--] PROGRAM [ARG...]",
	.summary = "record a program, and keep its last moments",
	.description =
		"Runs a program as it is, and records every call and return of its threads and children. When it ends or crashes, at Ctrl-C, or when a trigger fires, the last moments go to trace.fxt. SIGUSR2 sent to rearview takes a snapshot too.\n\n"
		"The exit status is the program's own: 128+N if signal N killed it, 126 or 127 if it cannot be started, and 125 if rearview itself failed.",
	.examples = "rearview run ./program --its-option\n"
		    "rearview run --trigger 'parse>2ms' ./server\n"
		    "rearview run --full-execution --only '@program' ./program\n",
	.options = run_options,
	.takes_program = true,
	.run = run,
};
