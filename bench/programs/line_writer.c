// line_writer LINES: writes that many lines like those of `rearview log`, with one write() each.
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	static const char line[] =
		"FUN 14711 1'204'331'118     6'504               &sqlite3VdbeMemRelease\n";
	for (long left = argc > 1 ? strtol(argv[1], NULL, 10) : 0; left > 0; left--)
		if (write(STDOUT_FILENO, line, sizeof(line) - 1) < 0)
			return 1;
	return 0;
}
