#include <signal.h>

#include "cli/command.h"
#include "cli/json_output.h"
#include "cli/ui.h"
#include "record/checkup.h"

static int run(char **words)
{
	bool as_json = false;
	command_parse(&doctor_command, words, &as_json);
	signal(SIGCHLD, SIG_DFL);
	g_autoptr(json_t) results = json_object();
	for (const struct check *check = checks; check->key; check++) {
		g_autoptr(GError) error = NULL;
		const char *remark = NULL;
		bool works = check->run(&remark, &error);
		g_autofree char *detail =
			works ? g_strdup(remark) : g_strjoin("; ", error->message, remark, NULL);
		json_object_set_new(results, check->key,
				    json_pack("{sb ss so}", "works", works, "needed_for",
					      check->purpose, "detail", text_json(detail)));
		if (as_json)
			continue;
		ui_print(stdout, works ? UI_GREEN : UI_RED, "%-5s", works ? "yes" : "no");
		ui_print(stdout, UI_BOLD, "%-30s", check->title);
		ui_print(stdout, UI_DIM, "for %s\n", check->purpose);
		if (detail)
			ui_print(stdout, UI_PLAIN, "       %s\n", detail);
	}
	if (as_json)
		print_json(results);
	return 0;
}

const struct command doctor_command = {
	.name = "doctor",
	.usage = "[--json]",
	.summary = "show what this machine allows, and how to allow more",
	.description =
		"Tries each thing that rearview can use, as this user, and gives the command that enables each one that does not work. It changes nothing.",
	.options = (const struct option_use[]){ { &json_options, 0 }, { 0 } },
	.run = run,
};
