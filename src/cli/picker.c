#include "cli/picker.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/io.h"
#include "record/program.h"
#include "record/survey.h"
#include "symbols/lines.h"
#include "target/proc.h"

// What fzf shows, and what each line stands for.
typedef struct menu {
	GString *lines;
	GHashTable *values;
} menu_t;

static struct menu menu_new(void)
{
	return (struct menu){ g_string_new(NULL),
			      g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free) };
}

static void menu_clear(struct menu *menu)
{
	g_string_free(menu->lines, true);
	g_hash_table_unref(menu->values);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(menu_t, menu_clear)

// Takes over `label` and `value`.
static void menu_add(struct menu *menu, char *label, char *value)
{
	char *line = g_strchomp(text_printable(label));
	if (!g_hash_table_contains(menu->values, line))
		g_string_append_printf(menu->lines, "%s\n", line);
	g_hash_table_replace(menu->values, line, value);
	g_free(label);
}

static int memory_file(const GString *content, GError **error)
{
	g_auto(scoped_fd) fd = memfd_create("picker", MFD_CLOEXEC);
	if (fd < 0)
		return error_set_errno(error, "cannot make the list for fzf"), -1;
	if (content && !fd_write(fd, content->str, content->len, "the list for fzf", error))
		return -1;
	lseek(fd, 0, SEEK_SET);
	return g_steal_fd(&fd);
}

// `instead` says what to type if this does not work.
static char *choose(const struct menu *menu, const char *prompt, const char *instead,
		    GError **error)
{
	g_autofree char *fzf = g_find_program_in_path("fzf");
	if (!fzf || !menu->lines->len) {
		g_set_error(error, REARVIEW_ERROR, ERROR_USAGE, "%s; %s", instead,
			    fzf ? "there is nothing to pick from" : "or install fzf, to pick one");
		return NULL;
	}
	g_auto(scoped_fd) input = memory_file(menu->lines, error);
	g_auto(scoped_fd) output = input < 0 ? -1 : memory_file(NULL, error);
	// fzf draws on stderr. Where that is no terminal, it would only complain there.
	GSpawnFlags flags = G_SPAWN_DO_NOT_REAP_CHILD |
			    (isatty(STDERR_FILENO) ? 0 : G_SPAWN_STDERR_TO_DEV_NULL);
	const char *words[] = { fzf, "--no-multi", "--tiebreak=length", "--prompt", prompt, NULL };
	GPid pid;
	if (output < 0 || !g_spawn_async_with_fds(NULL, (char **)words, NULL, flags, NULL, NULL,
						  &pid, input, output, -1, error))
		return NULL;
	TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
	g_autofree char *line = file_text("/proc/self/fd/%d", output);
	const char *value = line ? g_hash_table_lookup(menu->values, line) : NULL;
	if (!value)
		g_set_error(error, REARVIEW_ERROR, ERROR_USAGE, "nothing was picked; %s", instead);
	return g_strdup(value);
}

bool pick_process(int *pid, GError **error)
{
	g_auto(menu_t) menu = menu_new();
	g_autoptr(GDir) proc = g_dir_open("/proc", 0, NULL);
	for (const char *name; proc && (name = g_dir_read_name(proc));) {
		int64_t number;
		struct proc_status status;
		if (!g_ascii_string_to_signed(name, 10, 1, INT32_MAX, &number, NULL) ||
		    number == getpid() || !proc_status_read(number, &status) ||
		    status.kernel_thread || proc_has_ended(number) ||
		    (geteuid() && status.uid != geteuid()))
			continue;
		g_auto(GStrv) words = proc_words(proc_live_id(number), "cmdline");
		g_autofree char *command = g_strjoinv(" ", words);
		menu_add(&menu, g_strdup_printf("%s %s", name, command), g_strdup(name));
	}
	g_autofree char *picked =
		choose(&menu, "process> ",
		       "name a process with --pid PID (`pgrep -a NAME` finds it)", error);
	if (picked)
		*pid = (int)g_ascii_strtoll(picked, NULL, 10);
	return picked;
}

// A choice is by symbol, which names one function where a demangled name may fit several.
static char *pick_function(const struct survey *survey, GError **error)
{
	g_auto(menu_t) menu = menu_new();
	for (size_t i = 0; i < survey->modules->len; i++) {
		struct module *module = survey->modules->pdata[i];
		const char *file = module_info(module)->name;
		size_t count;
		const struct module_function *functions = module_functions(module, &count);
		for (const struct module_function *f = functions; f < functions + count; f++)
			if (f->symbol && !(f->flags & (FUNCTION_COLD | FUNCTION_PLT)))
				menu_add(&menu,
					 g_strdup_printf("%s  @%s", module_function_name(module, f),
							 file),
					 g_strdup_printf("%s@%s", f->symbol, file));
	}
	return choose(&menu, "function> ",
		      "name a function in place of '?' (`rearview functions` lists them)", error);
}

static char *pick_line(const struct survey *survey, GError **error)
{
	static const char instead[] = "give line:FILE:LINE in place of 'line:?' (lines need -g)";
	g_auto(menu_t) files = menu_new();
	for (size_t i = 0; i < survey->programs->len; i++) {
		struct module *module = survey->programs->pdata[i];
		size_t count;
		const struct module_function *functions = module_functions(module, &count);
		for (size_t j = 0; j < count; j++) {
			struct trace_function about;
			module_describe(module, &functions[j], &about);
			if (about.file && *about.file)
				menu_add(&files, g_strdup(about.file), g_strdup(about.file));
		}
	}
	g_autofree char *file = choose(&files, "file> ", instead, error);
	if (!file)
		return NULL;
	g_autofree char *text =
		g_file_test(file, G_FILE_TEST_IS_REGULAR) ? file_text("%s", file) : NULL;
	if (!text) {
		g_set_error(error, REARVIEW_ERROR, ERROR_USAGE, "%s is not here to pick from; %s",
			    file, instead);
		return NULL;
	}
	g_auto(menu_t) lines = menu_new();
	g_auto(GStrv) source = g_strsplit(g_strdelimit(text, "\t\r", ' '), "\n", -1);
	for (size_t i = 0; source[i]; i++)
		menu_add(&lines, g_strdup_printf("%zu: %s", i + 1, source[i]),
			 g_strdup_printf("line:%s:%zu", file, i + 1));
	return choose(&lines, "line> ", instead, error);
}

static bool pick_place(char **place, const struct recording_options *target, GError **error)
{
	bool line = g_strcmp0(*place, "line:?") == 0;
	if (!line && g_strcmp0(*place, "?") != 0 && g_strcmp0(*place, "symbol:?") != 0)
		return true;
	g_autofree char *path = target->program ? program_find(target->program[0], error) : NULL;
	if (target->program && !path)
		return false;
	g_autoptr(survey_t) survey = survey_new(target, path, true);
	g_free(*place);
	*place = line ? pick_line(survey, error) : pick_function(survey, error);
	return *place;
}

char *pick_in_spec(const char *spec, const struct recording_options *target, GError **error)
{
	g_auto(spec_parts_t) parts = spec_split(spec);
	return pick_place(&parts.begin, target, error) && pick_place(&parts.end, target, error) ?
		       spec_join(&parts) :
		       NULL;
}
