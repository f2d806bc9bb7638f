#include "support.h"

#include "cli/command.h"

struct settings {
	bool serve, multi_snapshot, multi_thread;
	int64_t serve_port;
	const char *output, *source;
	char **only;
	uint64_t duration, size;
	struct pid_list pids;
};

#define FIELD(name) offsetof(struct settings, name)

static const struct option_group group = {
	"Options",
	(const struct option_spec[]){
		{ "serve", 0, OPTION_FLAG, FIELD(serve), .help = "" },
		{ "serve-port", 0, OPTION_NUMBER, FIELD(serve_port), .help = "", .most = 65535 },
		{ "multi-snapshot", 0, OPTION_FLAG, FIELD(multi_snapshot), .help = "" },
		{ "multi-thread", 0, OPTION_FLAG, FIELD(multi_thread), .help = "" },
		{ "output", 'o', OPTION_TEXT, FIELD(output), .help = "" },
		{ "only", 0, OPTION_LIST, FIELD(only), .help = "" },
		{ "source", 0, OPTION_TEXT, FIELD(source), .help = "",
		  .choices = (const char *const[]){ "calls", "pt", NULL } },
		{ "duration", 0, OPTION_DURATION, FIELD(duration), .help = "" },
		{ "size", 0, OPTION_SIZE, FIELD(size), .help = "" },
		{ "pid", 'p', OPTION_PIDS, FIELD(pids), .help = "" },
		{ 0 },
	},
};

static const struct option_use uses[] = { { &group, 0 }, { 0 } };
static const struct command starter = { "start", "PROGRAM", .options = uses,
					.takes_program = true };
static const struct command reader = { "read", "[FILE]", .options = uses, .most_operands = 1 };

static struct settings settings;
static struct parsed_line line;

static bool parse(const struct command *command, const char *text, GError **error)
{
	static char **words;
	g_strfreev(words);
	words = g_strsplit(text, " ", -1);
	settings = (struct settings){ 0 };
	return options_parse(command, words, &settings, &line, error);
}

static void assert_operands(const char *expected)
{
	g_autofree char *joined = g_strjoinv(" ", line.operands);
	assert_string_equal(joined, expected);
}

static void every_spelling_works(void **state)
{
	static const char *const outputs[] = { "-o x=y",       "-ox=y",	      "-o=x=y",
					       "--output x=y", "-output=x=y", "--ou x=y",
					       "-o a -out x=y" };
	for (size_t i = 0; i < G_N_ELEMENTS(outputs); i++) {
		assert_true(parse(&reader, outputs[i], NULL));
		assert_string_equal(settings.output, "x=y");
	}
	assert_true(parse(&reader,
			  "-serve --serve_port=80 - -multi-t --only a --only=-b -p1,2 -pid 3 "
			  "--duration 2ms --size 4M --source PT -q",
			  NULL));
	assert_true(settings.serve && settings.multi_thread && !settings.multi_snapshot &&
		    line.quiet);
	assert_int_equal(settings.serve_port, 80);
	assert_string_equal(settings.only[1], "-b");
	assert_int_equal(settings.pids.count, 3);
	assert_int_equal(settings.duration, 2000000);
	assert_int_equal(settings.size, 4 << 20);
	assert_string_equal(settings.source, "pt");
	assert_operands("-");
}

static void options_end_at_the_program(void **state)
{
	assert_true(parse(&starter, "--serve prog --output x -help", NULL));
	assert_operands("prog --output x -help");
	assert_true(!settings.output && !line.help && !line.stray_option);
	assert_true(parse(&starter, "prog a -multi-thread", NULL));
	assert_string_equal(line.stray_option, "-multi-thread");
	assert_true(parse(&starter, "prog -- a -- -serve", NULL));
	assert_operands("prog a -- -serve");
	assert_true(line.dropped_dashes && !line.stray_option);
	assert_true(parse(&starter, "-- -prog -- -serve", NULL));
	assert_operands("-prog -- -serve");
	assert_true(!line.dropped_dashes && !line.stray_option);
}

static void mistakes_are_explained(void **state)
{
	static const char *const cases[][2] = {
		{ "-multi", "could mean any of --multi-snapshot, --multi-thread" },
		{ "--duratoin 1s", "did you mean --duration?" },
		{ "--output", "--output needs a value" },
		{ "--serve=yes", "--serve: it takes no value" },
		{ "--serve-port 65536", "from 0 to 65535" },
		{ "--source x", "not one of calls, pt" },
		{ "--duration soon", "--duration: " },
		{ "--pid 1,1", "given twice" },
		{ "--pid nginx", "pgrep" },
		{ "--pid 0", "not a process id" },
		{ "--pid ,", "no process id" },
		{ "--=", "unknown option" },
		{ "a b", "unexpected 'b'" },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autoptr(GError) error = NULL;
		assert_false(parse(&reader, cases[i][0], &error));
		assert_true(error_is(error, ERROR_USAGE));
		assert_error_has(error, cases[i][1]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_spelling_works),
		cmocka_unit_test(options_end_at_the_program),
		cmocka_unit_test(mistakes_are_explained),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
