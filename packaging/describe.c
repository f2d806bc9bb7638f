#include "describe.h"

#include <stdio.h>
#include <string.h>

int main(int argc, char **argv)
{
	g_autofree char *page = NULL;
	const char *kind =
		argc == 3 && g_file_get_contents(argv[2], &page, NULL, NULL) ? argv[1] : "";
	if (strcmp(kind, "markdown") == 0) {
		print_markdown(page);
	} else if (strcmp(kind, "scdoc") == 0) {
		print_manual(page);
	} else if (strcmp(kind, "bash") == 0) {
		print_bash_completion();
	} else if (strcmp(kind, "zsh") == 0) {
		print_zsh_completion();
	} else {
		fputs("usage: describe markdown|scdoc|bash|zsh docs/commands.md\n", stderr);
		return 2;
	}
	return fflush(stdout) != 0 || ferror(stdout);
}
