// Completion for bash and zsh.
#include <stdio.h>
#include <string.h>

#include "describe.h"

// How each shell completes an option's value.
struct value_kind {
	const char *suffix; // Of the value's name.
	const char *bash, *zsh;
};

static struct value_kind value_kind(const struct option_spec *spec)
{
	static const struct value_kind kinds[] = {
		{ "FILE", "-f", "_files" },	 { "PATH", "-f", "_files" },
		{ "OUT", "-f", "_files" },	 { "OTHER", "-f", "_files" },
		{ "DIR", "-d", "_directories" }, { "PID", "-W \"$(ps -A -o pid=)\"", "_pids" },
	};
	const char *name = spec->type == OPTION_PIDS ? "PID" : spec->value ? spec->value : "";
	for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
		if (g_str_has_suffix(name, kinds[i].suffix))
			return kinds[i];
	return (struct value_kind){ "", "-W ''", "" };
}

static void visit_group(const struct option_group *group,
			void (*visit)(const struct option_spec *spec, const char *word))
{
	for (const struct option_spec *spec = group->options; !option_is_end(spec); spec++) {
		if (spec->help && spec->letter)
			visit(spec, (char[]){ '-', spec->letter, 0 });
		if (spec->help && spec->name) {
			g_autofree char *word = g_strconcat("--", spec->name, NULL);
			visit(spec, word);
		}
	}
}

// Visits each way to spell each option that is not hidden.
static void visit_options(const struct command *command,
			  void (*visit)(const struct option_spec *spec, const char *word))
{
	for (const struct option_use *use = command->options; use && use->group; use++)
		visit_group(use->group, visit);
	visit_group(&common_options, visit);
}

static char *choices(const struct option_spec *spec)
{
	return spec->choices ? g_strjoinv(" ", (char **)spec->choices) : NULL;
}

static void print_word(const struct option_spec *spec, const char *word)
{
	printf(" %s", word);
}

static void print_bash_value(const struct option_spec *spec, const char *word)
{
	g_autofree char *words = choices(spec);
	if (words)
		printf("\t\t%s) kind=(-W '%s') ;;\n", word, words);
	else if (spec->type != OPTION_FLAG)
		printf("\t\t%s) kind=(%s) ;;\n", word, value_kind(spec).bash);
}

void print_bash_completion(void)
{
	printf("_rearview() {\n"
	       "\tlocal word=$2 options kind=(-f)\n"
	       "\tif ((COMP_CWORD == 1)); then\n"
	       "\t\tkind=(-W '");
	for (const struct command *const *command = command_list(); *command; command++)
		printf("%s ", (*command)->name);
	puts("help version')\n"
	     "\tfi\n"
	     "\t((COMP_CWORD == 1)) || case ${COMP_WORDS[1]} in");
	for (const struct command *const *command = command_list(); *command; command++) {
		printf("\t%s)\n\t\toptions='", (*command)->name);
		visit_options(*command, print_word);
		puts("'");
		if ((*command)->takes_program)
			puts("\t\t[[ $word == */* ]] || kind=(-c)");
		puts("\t\tcase $3 in");
		visit_options(*command, print_bash_value);
		puts("\t\tesac ;;");
	}
	puts("\tesac\n"
	     "\t[[ $word != -* ]] || kind=(-W \"$options\")\n"
	     "\tmapfile -t COMPREPLY < <(compgen \"${kind[@]}\" -- \"$word\")\n"
	     "}\n"
	     "complete -o filenames -F _rearview rearview");
}

static void print_quoted_line(const char *text)
{
	g_autofree char *quoted = g_shell_quote(text);
	printf(" \\\n\t\t%s", quoted);
}

static void print_zsh_option(const struct option_spec *spec, const char *word)
{
	g_autoptr(GString) line = g_string_new(spec->type == OPTION_LIST ? "*" : "");
	bool has_value = spec->type != OPTION_FLAG;
	g_string_append_printf(line, "%s%s[", word, !has_value ? "" : word[1] == '-' ? "=" : "+");
	for (const char *at = spec->help; *at; at++)
		g_string_append_printf(line, "%s%c", strchr("[]\\:", *at) ? "\\" : "", *at);
	g_string_append_c(line, ']');
	g_autofree char *words = choices(spec);
	if (words)
		g_string_append_printf(line, ":value:(%s)", words);
	else if (has_value)
		g_string_append_printf(line, ":value:%s", value_kind(spec).zsh);
	print_quoted_line(line->str);
}

void print_zsh_completion(void)
{
	printf("#compdef rearview\n\n"
	       "if ((CURRENT == 2)); then\n"
	       "\tlocal -a subcommands\n"
	       "\tset -A subcommands");
	for (const struct command *const *command = command_list(); *command; command++) {
		g_autofree char *line =
			g_strconcat((*command)->name, ":", (*command)->summary, NULL);
		print_quoted_line(line);
	}
	puts("\n\t_describe command subcommands\n"
	     "\treturn\n"
	     "fi\n"
	     "shift words\n"
	     "((CURRENT--))\n"
	     "case $words[1] in");
	for (const struct command *const *command = command_list(); *command; command++) {
		printf("%s)\n\t_arguments -S", (*command)->name);
		visit_options(*command, print_zsh_option);
		if ((*command)->takes_program)
			print_quoted_line("(-)*::program:_normal");
		else if ((*command)->most_operands)
			print_quoted_line("*:file:_files");
		puts(" ;;");
	}
	puts("esac");
}
