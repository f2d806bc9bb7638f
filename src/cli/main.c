#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/exhaustion.h"
#include "cli/standard_output.h"
#include "cli/ui.h"

// With no dash, one or two.
static bool is_word(const char *word, const char *name)
{
	return strcmp(word + MIN(strspn(word, "-"), 2), name) == 0;
}

static int dispatch(char **words)
{
	if (!words[0]) {
		command_print_list();
		return EXIT_USAGE;
	}
	if (is_word(words[0], "version") || is_word(words[0], "build-info") ||
	    strcmp(words[0], "-V") == 0) {
		puts("rearview " REARVIEW_VERSION);
		return EXIT_SUCCESS;
	}
	bool help = is_word(words[0], "help") || strcmp(words[0], "-h") == 0 ||
		    strcmp(words[0], "-?") == 0;
	if (help && !words[1]) {
		command_print_list();
		return EXIT_SUCCESS;
	}
	if (!help && words[0][0] == '-')
		return ui_usage("'%s' is no command; options come after the command", words[0]);
	g_autoptr(GError) error = NULL;
	const struct command *command = command_find(words[help], &error);
	if (!command)
		return ui_fail(error);
	if (help) {
		command_print_help(command);
		return EXIT_SUCCESS;
	}
	ui_set_command(command->name);
	return command->run(words + 1);
}

// Otherwise a file would take the place of a closed stderr, and get the messages. A started
// program finds them closed again.
static void occupy_standard_descriptors(void)
{
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0)
			open("/dev/null", O_RDONLY | O_CLOEXEC);
}

int main(int argc, char **argv)
{
	occupy_standard_descriptors();
	exhaustion_guard();
	int status = dispatch(argv + (argc > 0));
	ui_progress_end();
	g_autoptr(GError) error = NULL;
	return status || stdout_finish(&error) ? status : ui_fail(error);
}
