// The command reference is made as Markdown, and the man page is a translation of that.
#include <stdio.h>
#include <string.h>

#include "describe.h"

#define GENERATED_MARK \
	"<!-- The rest comes from the option tables: cmake --build build --target update-docs -->\n"

static void append_text(GString *page, const char *text)
{
	for (; *text; text++) {
		if (strchr("\\*<`", *text))
			g_string_append_c(page, '\\');
		g_string_append_c(page, *text);
	}
}

static void append_group(GString *page, const struct option_group *group)
{
	for (const struct option_spec *spec = group->options; !option_is_end(spec); spec++) {
		if (!spec->help)
			continue;
		g_autofree char *form = option_form(spec);
		g_string_append_printf(page, "- `%s`: ", form);
		append_text(page, spec->help);
		g_string_append(page, ".\n");
	}
}

// A long group that several commands share is listed under the first of them only.
static void append_options(GString *page, const struct command *command, GHashTable *first_users)
{
	const char *title = "";
	for (const struct option_use *use = command->options; use && use->group; use++) {
		if (strcmp(title, use->group->title) != 0)
			g_string_append_printf(page, "\n%s:\n\n", title = use->group->title);
		const char *first_user = g_hash_table_lookup(first_users, use->group);
		if (!first_user) {
			append_group(page, use->group);
			g_hash_table_insert(first_users, (void *)use->group, (void *)command->name);
			continue;
		}
		const char *lead = "-";
		for (const struct option_spec *spec = use->group->options; !option_is_end(spec);
		     spec++) {
			if (!spec->help)
				continue;
			g_autofree char *form = option_form(spec);
			g_string_append_printf(page, "%s `%s`", lead, form);
			lead = ",";
		}
		if (*lead == ',')
			g_string_append_printf(page, ": As for `%s`.\n", first_user);
	}
}

static char *markdown(const char *old_page)
{
	const char *mark = strstr(old_page, GENERATED_MARK);
	GString *page = g_string_new_len(old_page, mark ? mark - old_page : -1);
	g_string_append(page, GENERATED_MARK "\n## Commands\n\nEvery command takes:\n\n");
	append_group(page, &common_options);
	g_autoptr(GHashTable) first_users = g_hash_table_new(NULL, NULL);
	for (const struct command *const *each = command_list(); *each; each++) {
		const struct command *command = *each;
		g_autofree char *usage =
			g_strdup_printf("rearview %s %s", command->name, command->usage);
		g_string_append_printf(page, "\n### %s\n\n```\n%s\n```\n\n", command->name,
				       g_strchomp(usage));
		append_text(page, command->description ? command->description : command->summary);
		g_string_append_c(page, '\n');
		append_options(page, command, first_users);
		if (command->examples) {
			g_autofree char *examples = g_strchomp(g_strdup(command->examples));
			g_string_append_printf(page, "\nExamples:\n\n```\n%s\n```\n", examples);
		}
	}
	return g_string_free(page, false);
}

void print_markdown(const char *page)
{
	g_autofree char *text = markdown(page);
	fputs(text, stdout);
}

// Code becomes bold, and all else stays as it reads.
static void print_scdoc_text(const char *text, bool literal)
{
	for (const char *at = text; *at; at++) {
		if (*at == '`' && !literal) {
			putchar('*');
			continue;
		}
		if (*at == '\\' && at[1] && !literal)
			at++;
		if (strchr(literal ? "\\`" : "\\*_+", *at) ||
		    (at == text && strchr("#-.|[];`", *at)))
			putchar('\\');
		putchar(*at);
	}
	putchar('\n');
}

static void print_scdoc_line(const char *line)
{
	if (g_str_has_prefix(line, "## ")) {
		g_autofree char *title = g_ascii_strup(line + 3, -1);
		printf("# %s\n", title);
	} else if (g_str_has_prefix(line, "### ")) {
		printf("## %s\n", line + 4);
	} else if (g_str_has_prefix(line, "# ")) {
		puts("# DESCRIPTION");
	} else if (g_str_has_prefix(line, "- ") || g_str_has_prefix(line, "  ")) {
		printf("%c ", *line);
		print_scdoc_text(line + strspn(line + 1, " ") + 1, false);
	} else if (!g_str_has_prefix(line, "<!--")) {
		print_scdoc_text(line, false);
	}
}

void print_manual(const char *page)
{
	puts("rearview(1) \"rearview " REARVIEW_VERSION "\"\n\n"
	     "# NAME\n\nrearview - show what a program was doing just before that happened\n\n"
	     "# SYNOPSIS\n\n*rearview* _COMMAND_ [_options_]\n");
	g_autofree char *text = markdown(page);
	g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
	bool literal = false;
	for (char **line = lines; *line; line++) {
		if (g_str_has_prefix(*line, "```")) {
			puts("```");
			literal = !literal;
		} else if (literal) {
			print_scdoc_text(*line, true);
		} else {
			print_scdoc_line(*line);
		}
	}
	puts("# SEE ALSO\n\n*perf*(1), *ptrace*(2), and the guides in share/doc/rearview.");
}
