#include "cli/options.h"

#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "cli/command.h"

const struct option_group common_options = {
	"Common options",
	(const struct option_spec[]){
		{ "quiet", 'q', OPTION_FLAG, offsetof(struct parsed_line, quiet),
		  .help = "Print only results, warnings and errors" },
		{ "help", 'h', OPTION_FLAG, offsetof(struct parsed_line, help),
		  .help = "Show this help" },
		{ 0 },
	},
};

// An option of the command at hand, with its field.
struct bound_option {
	const struct option_spec *spec;
	void *field;
};

static GPtrArray *kept; // What settings point into.

static void *keep(void *memory)
{
	if (!kept)
		kept = g_ptr_array_new_with_free_func(g_free);
	g_ptr_array_add(kept, memory);
	return memory;
}

void options_forget(void)
{
	g_clear_pointer(&kept, g_ptr_array_unref);
}

// A copy of an array with room for two more elements, zeroed.
static void *grown(const void *items, size_t count, size_t size)
{
	void *copy = keep(g_malloc0_n(count + 2, size));
	return count ? memcpy(copy, items, count * size) : copy;
}

static void list_add(char ***list, char *word)
{
	size_t count = *list ? g_strv_length(*list) : 0;
	*list = grown(*list, count, sizeof(char *));
	(*list)[count] = word;
}

bool pid_list_add(struct pid_list *list, const char *text, GError **error)
{
	g_auto(GStrv) parts = g_strsplit_set(text, ", \t\r\n", -1);
	size_t before = list->count;
	for (char **part = parts; *part; part++) {
		int64_t pid;
		if (!**part)
			continue;
		if (!g_ascii_string_to_signed(*part, 10, 1, INT32_MAX, &pid, NULL))
			return fail_with(error, ERROR_USAGE,
					 "'%s' is not a process id; `pgrep NAME` finds one", *part);
		for (size_t i = 0; i < list->count; i++)
			if (list->pids[i] == pid)
				return fail_with(error, ERROR_USAGE, "%s is given twice", *part);
		int *pids = grown(list->pids, list->count, sizeof(int));
		pids[list->count++] = (int)pid;
		list->pids = pids;
	}
	return list->count > before || fail_with(error, ERROR_USAGE, "no process id is given");
}

static bool store_text(const struct option_spec *spec, const char *text, const char **field,
		       GError **error)
{
	if (!spec->choices) {
		*field = text;
		return true;
	}
	for (const char *const *choice = spec->choices; *choice; choice++) {
		if (g_ascii_strcasecmp(*choice, text) == 0) {
			*field = *choice;
			return true;
		}
	}
	g_autofree char *all = g_strjoinv(", ", (char **)spec->choices);
	return fail_with(error, ERROR_USAGE, "'%s' is not one of %s", text, all);
}

static bool store_number(const struct option_spec *spec, const char *text, int64_t *field,
			 GError **error)
{
	int64_t most = spec->most ? spec->most : INT32_MAX;
	return g_ascii_string_to_signed(text, 10, spec->least, most, field, NULL) ||
	       fail_with(error, ERROR_USAGE, "'%s' is not a whole number from %ld to %ld", text,
			 spec->least, most);
}

static bool store(const struct bound_option *option, char *text, GError **error)
{
	switch (option->spec->type) {
	case OPTION_FLAG:
		*(bool *)option->field = true;
		return !text || fail_with(error, ERROR_USAGE, "it takes no value");
	case OPTION_TEXT:
		return store_text(option->spec, text, option->field, error);
	case OPTION_LIST:
		list_add(option->field, text);
		return true;
	case OPTION_NUMBER:
		return store_number(option->spec, text, option->field, error);
	case OPTION_DURATION:
		return duration_parse(text, option->field, error);
	case OPTION_SIZE:
		return size_parse(text, option->field, error) &&
		       (*(uint64_t *)option->field ||
			fail_with(error, ERROR_USAGE, "the size must be above 0"));
	case OPTION_PIDS:
		return pid_list_add(option->field, text, error);
	case OPTION_CUSTOM:
		return option->spec->parse(text, option->field, error);
	}
	g_assert_not_reached();
}

static void bind_group(GArray *options, const struct option_group *group, char *base)
{
	for (const struct option_spec *spec = group->options; !option_is_end(spec); spec++) {
		struct bound_option option = { spec, base + spec->offset };
		g_array_append_val(options, option);
	}
}

static void refuse_unknown(const GArray *options, const char *word, const char *name,
			   GError **error)
{
	g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
	for (size_t i = 0; i < options->len; i++) {
		const struct option_spec *spec =
			g_array_index(options, struct bound_option, i).spec;
		if (spec->name && spec->help)
			g_ptr_array_add(names, g_strconcat("--", spec->name, NULL));
	}
	g_ptr_array_add(names, NULL);
	g_autofree char *wanted = g_strconcat("--", name, NULL);
	g_autofree char *near = text_suggest(wanted, (const char *const *)names->pdata, 3);
	g_set_error(error, REARVIEW_ERROR, ERROR_USAGE, "unknown option '%s'%s%s%s", word,
		    near ? "; did you mean " : "", near ? near : "", near ? "?" : "");
}

// The option that `word` names. `value` becomes the part of the word that is its value, or NULL.
static const struct bound_option *find(const GArray *options, char *word, char **value,
				       GError **error)
{
	bool one_dash = word[1] != '-';
	char *start = word + (one_dash ? 1 : 2), *equals = strchrnul(start, '=');
	g_autofree char *name = g_strdelimit(g_strndup(start, equals - start), "_", '-');
	*value = *equals ? equals + 1 : NULL;

	const struct bound_option *by_letter = NULL, *by_prefix = NULL;
	g_autoptr(GString) candidates = g_string_new(NULL);
	size_t prefix_count = 0;
	for (size_t i = 0; i < options->len && *name; i++) {
		const struct bound_option *option = &g_array_index(options, struct bound_option, i);
		const char *full = option->spec->name;
		if (one_dash && option->spec->letter == *name && !by_letter)
			by_letter = option;
		if (!full || !g_str_has_prefix(full, name))
			continue;
		if (strcmp(full, name) == 0)
			return option;
		by_prefix = option;
		g_string_append_printf(candidates, "%s--%s", prefix_count++ ? ", " : "", full);
	}
	if (by_letter && !name[1])
		return by_letter;
	if (prefix_count == 1)
		return by_prefix;
	if (prefix_count > 1) {
		g_set_error(error, REARVIEW_ERROR, ERROR_USAGE, "'%s' could mean any of %s", word,
			    candidates->str);
		return NULL;
	}
	if (by_letter && by_letter->spec->type != OPTION_FLAG) {
		*value = start + 1;
		return by_letter;
	}
	refuse_unknown(options, word, name, error);
	return NULL;
}

// Takes the option at `*words`, and steps to its last word.
static bool take_option(const GArray *options, char ***words, GError **error)
{
	char *value;
	const struct bound_option *option = find(options, **words, &value, error);
	if (!option)
		return false;
	const struct option_spec *spec = option->spec;
	g_autofree char *shown = spec->name ? g_strconcat("--", spec->name, NULL) :
					      g_strdup_printf("-%c", spec->letter);
	if (spec->type != OPTION_FLAG && !value) {
		value = *++*words;
		if (!value)
			return fail_with(error, ERROR_USAGE, "%s needs a value: %s", shown,
					 spec->value ? spec->value : "none is given");
	}
	if (store(option, value, error))
		return true;
	g_prefix_error(error, "%s: ", shown);
	return false;
}

// magic-trace takes its options after PROGRAM too, spelt in full with one dash. With two, an
// option may well be the program's own, but hardly --trigger.
static bool is_stray_option(const GArray *options, const char *word)
{
	word += g_str_equal(word, "--trigger");
	for (size_t i = 0; i < options->len && word[0] == '-'; i++) {
		const struct option_spec *spec =
			g_array_index(options, struct bound_option, i).spec;
		bool common = spec->letter == 'q' || spec->letter == 'h';
		if (!common && g_strcmp0(spec->name, word + 1) == 0)
			return true;
	}
	return false;
}

static void take_program(const GArray *options, char **words, struct parsed_line *line)
{
	line->dropped_dashes = g_strcmp0(words[1], "--") == 0;
	if (line->dropped_dashes) {
		line->operands = grown(words + 1, g_strv_length(words + 1), sizeof(char *));
		line->operands[0] = words[0];
		return;
	}
	line->operands = words;
	for (words++; *words && strcmp(*words, "--") != 0 && !line->stray_option; words++)
		if (is_stray_option(options, *words))
			line->stray_option = *words;
}

bool options_parse(const struct command *command, char **words, void *settings,
		   struct parsed_line *line, GError **error)
{
	*line = (struct parsed_line){ .operands = grown(NULL, 0, sizeof(char *)) };
	g_autoptr(GArray) options = g_array_new(false, false, sizeof(struct bound_option));
	for (const struct option_use *use = command->options; use && use->group; use++)
		bind_group(options, use->group, (char *)settings + use->offset);
	bind_group(options, &common_options, (char *)line);

	bool only_operands = false;
	for (; *words && !line->help; words++) {
		bool is_option = !only_operands && (*words)[0] == '-' && (*words)[1];
		if (is_option && strcmp(*words, "--") == 0) {
			only_operands = true;
		} else if (is_option && strcmp(*words, "-?") == 0) {
			line->help = true;
		} else if (is_option) {
			if (!take_option(options, &words, error))
				return false;
		} else if (command->takes_program) {
			if (only_operands)
				line->operands = words;
			else
				take_program(options, words, line);
			break;
		} else if (g_strv_length(line->operands) < command->most_operands) {
			list_add(&line->operands, *words);
		} else {
			return fail_with(error, ERROR_USAGE,
					 "unexpected '%s'; usage: rearview %s %s", *words,
					 command->name, command->usage);
		}
	}
	return true;
}
