#include "perf/script_line.h"

#include <glib.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

#define DIGITS "0123456789"
#define HEX_DIGITS "0123456789abcdef"

enum {
	PERF_ERROR_OVERFLOW = 7,
	PERF_ERROR_LOST = 8,
};

static char *skip_blanks(char *text)
{
	return text + strspn(text, " \t");
}

static size_t word_length(const char *text)
{
	return strcspn(text, " \t");
}

static bool word_is_all(const char *text, const char *characters)
{
	size_t length = strspn(text, characters);
	return length && length == word_length(text);
}

// Reads `SECONDS.FRACTION`, and returns what follows or NULL.
static char *parse_time(char *text, uint64_t *time_ns)
{
	size_t whole = strspn(text, DIGITS);
	if (!whole || whole > 10 || text[whole] != '.')
		return NULL;
	char *fraction = text + whole + 1;
	size_t places = strspn(fraction, DIGITS);
	if (!places || places > 9)
		return NULL;
	uint64_t ns = strtoull(fraction, NULL, 10);
	for (size_t i = places; i < 9; i++)
		ns *= 10;
	*time_ns = strtoull(text, NULL, 10) * NS_PER_S + ns;
	return fraction + places;
}

// Cuts a final ` (PATH)` off. Symbols have brackets of their own, and so have some paths.
static const char *cut_path(char *text)
{
	size_t length = strlen(text);
	if (!length || text[length - 1] != ')')
		return "";
	int depth = 0;
	for (size_t i = length; i-- > 0;) {
		depth += (text[i] == ')') - (text[i] == '(');
		if (depth)
			continue;
		if (i && text[i - 1] != ' ')
			break;
		text[length - 1] = text[i] = '\0';
		g_strchomp(text);
		return text + i + 1;
	}
	return "";
}

// `ADDRESS [SYMBOL[+0xOFFSET]] [(PATH)]`
static bool parse_location(char *text, struct line_location *location)
{
	text = g_strchomp(skip_blanks(text));
	if (!word_is_all(text, HEX_DIGITS) || word_length(text) > 16)
		return false;
	*location = (struct line_location){ .address = strtoull(text, &text, 16) };
	char *symbol = skip_blanks(text);
	location->path = cut_path(symbol);
	if (g_str_equal(location->path, "[unknown]") || g_str_equal(location->path, "inlined"))
		location->path = "";
	char *plus = strrchr(symbol, '+');
	if (plus && g_str_has_prefix(plus, "+0x") && word_is_all(plus + 3, HEX_DIGITS)) {
		location->offset = strtoull(plus + 3, NULL, 16);
		location->has_offset = true;
		*plus = '\0';
	}
	location->symbol = g_str_equal(symbol, "[unknown]") ? "" : symbol;
	return true;
}

static char *parse_flags(char *text, unsigned *flags)
{
	static const struct {
		const char *word;
		unsigned flag;
	} words[] = {
		{ "jcc", FLAG_CONDITIONAL },
		{ "call", FLAG_CALL },
		{ "return", FLAG_RETURN },
		{ "jmp", FLAG_JUMP },
		{ "tr strt", FLAG_START },
		{ "tr end", FLAG_END },
		{ "syscall", FLAG_SYSCALL },
		{ "sysret", FLAG_LEAVE_KERNEL },
		{ "iret", FLAG_LEAVE_KERNEL },
		{ "int", FLAG_INTERRUPT },
		{ "hw int", FLAG_INTERRUPT | FLAG_ASYNC },
		{ "async", FLAG_ASYNC },
		{ "tx abrt", FLAG_ABORT },
		{ "vmentry", FLAG_ASYNC },
		{ "vmexit", FLAG_ASYNC },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(words);) {
		size_t length = strlen(words[i].word);
		if (!strncmp(text, words[i].word, length) && strchr(" /(", text[length])) {
			*flags |= words[i].flag;
			text = skip_blanks(text + length +
					   (text[length] == '/' ? word_length(text + length) : 0));
			i = 0;
		} else {
			i++;
		}
	}
	if (*flags && *text == '(') {
		if (memchr(text, 'x', word_length(text)))
			*flags |= FLAG_IN_TRANSACTION;
		text = skip_blanks(text + word_length(text));
	}
	return text;
}

static long long number_after(const char *text, const char *label)
{
	const char *at = strstr(text, label);
	return at ? strtoll(at + strlen(label), NULL, 10) : -1;
}

static enum line_kind parse_error(char *text, struct script_line *line)
{
	char *code = strstr(text, " code ");
	char *message = code ? strstr(code, ": ") : NULL;
	if (!message || !strstr(text, " tid "))
		return LINE_UNKNOWN;
	long long number = number_after(code, " code ");
	line->is_loss = number == PERF_ERROR_OVERFLOW || number == PERF_ERROR_LOST;
	line->pid = MAX(number_after(text, " pid "), 0);
	line->tid = number_after(text, " tid ");
	char *time = strstr(text, " time ");
	if (time)
		parse_time(time + strlen(" time "), &line->time_ns);
	cut_path(g_strchomp(message + 1));
	line->message = skip_blanks(message + 1);
	return LINE_ERROR;
}

// `[COMMAND] [PID/]TID [[CPU]] TIME:`. Returns what follows, or NULL.
static char *parse_heading(char *text, struct script_line *line)
{
	char *ids = NULL;
	for (char *word = text; *word; word = skip_blanks(word + word_length(word))) {
		char *end = ids ? parse_time(word, &line->time_ns) : NULL;
		if (end && *end == ':') {
			char *slash;
			line->tid = strtol(ids, &slash, 10);
			if (*slash == '/') {
				line->pid = MAX(line->tid, 0);
				line->tid = strtol(slash + 1, NULL, 10);
			}
			*ids = '\0';
			line->command = g_strchomp(text);
			return skip_blanks(end + 1);
		}
		if (!word_is_all(word, "[" DIGITS "-]") || *word != '[')
			ids = word_is_all(word, DIGITS "/-") ? word : NULL;
	}
	return NULL;
}

// `[PERIOD] [EVENT:]`
static char *parse_event(char *text, struct script_line *line)
{
	char *name = word_is_all(text, DIGITS) ? skip_blanks(text + word_length(text)) : text;
	size_t length = word_length(name);
	if (!length || name[length - 1] != ':')
		return text;
	if (name != text)
		line->period = strtoull(text, NULL, 10);
	name[length - 1] = '\0';
	line->event = name;
	return skip_blanks(name + length);
}

static enum line_kind parse_sample(char *text, struct script_line *line)
{
	static const char *const unused[] = { "psb",  "ptwrite", "mwait", "pwre", "exstop",
					      "pwrx", "evt",	 "iflag", NULL };
	if (g_str_equal(line->event, "cbr")) {
		long long megahertz = number_after(text, "freq:");
		line->megahertz = CLAMP(megahertz, 0, UINT32_MAX);
		return megahertz > 0 ? LINE_FREQUENCY : LINE_UNKNOWN;
	}
	if (g_strv_contains(unused, line->event) || g_str_has_prefix(text, "PERF_RECORD_"))
		return LINE_OTHER;
	if (g_str_has_prefix(line->event, "branches"))
		return LINE_UNKNOWN;
	// With the `addr` field, a data address comes before the instruction's.
	char *second = skip_blanks(text + word_length(text));
	if (word_is_all(text, HEX_DIGITS) && word_is_all(second, HEX_DIGITS) &&
	    (word_length(second) > 4 || *text == '0'))
		text = second;
	bool bare = !*text;
	return parse_location(text, &line->from) || bare || *line->event ? LINE_SAMPLE :
									   LINE_UNKNOWN;
}

enum line_kind script_line_parse(char *text, struct script_line *line)
{
	*line = (struct script_line){
		.command = "",
		.event = "",
		.from = { .symbol = "", .path = "" },
	};
	bool indented = *text == '\t' || *text == ' ';
	text = skip_blanks(text);
	if (!*text || *text == '#')
		return LINE_BLANK;
	if (g_str_has_prefix(text, "instruction trace error"))
		return parse_error(text, line);
	char *rest = parse_heading(text, line);
	if (!rest)
		return indented && parse_location(text, &line->from) ? LINE_FRAME : LINE_UNKNOWN;
	rest = parse_flags(parse_event(rest, line), &line->flags);
	if (!line->flags)
		return parse_sample(rest, line);
	char *arrow = strstr(rest, " => ");
	if (!arrow)
		return LINE_UNKNOWN;
	*arrow = '\0';
	return parse_location(rest, &line->from) && parse_location(arrow + 4, &line->to) ?
		       LINE_BRANCH :
		       LINE_UNKNOWN;
}
