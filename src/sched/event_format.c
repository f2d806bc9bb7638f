#include "sched/event_format.h"

#include <stdlib.h>

#include "base/text.h"

enum {
	MOST_FIELDS = 512,
	MOST_FIELD_OFFSET = 1 << 24,
};

// The number after a label such as "offset:", or -1.
static int64_t labelled_number(const char *line, const char *label)
{
	const char *at = strstr(line, label);
	if (!at)
		return -1;
	char *end;
	at += strlen(label);
	unsigned long value = strtoul(at, &end, 10);
	return end == at || value > MOST_FIELD_OFFSET ? -1 : (int64_t)value;
}

static enum field_kind kind_of(const char *type, bool is_array, uint32_t size)
{
	bool chars = strstr(type, "char") && !strchr(type, '*') && !strstr(type, "unsigned");
	bool elsewhere = strstr(type, "__data_loc"), after = strstr(type, "__rel_loc");
	if (elsewhere || after) {
		if (!chars || size != 4)
			return FIELD_OTHER;
		return after ? FIELD_TEXT_AFTER : FIELD_TEXT_ELSEWHERE;
	}
	if (is_array || !size)
		return chars ? FIELD_TEXT : FIELD_OTHER;
	return size <= 8 && !(size & (size - 1)) ? FIELD_NUMBER : FIELD_OTHER;
}

// `char comm[16];	offset:8;	size:16;	signed:0;`
static bool parse_field(char *line, struct format_field *field)
{
	char *end = strchr(line, ';');
	if (!end)
		return false;
	int64_t offset = labelled_number(end, "offset:"), size = labelled_number(end, "size:");
	field->is_signed = labelled_number(end, "signed:") == 1;
	*end = '\0';
	g_strchomp(line);
	bool is_array = g_str_has_suffix(line, "]") && strchr(line, '[');
	if (is_array)
		*strchr(line, '[') = '\0';
	char *name = line + strlen(line);
	while (name > line && (g_ascii_isalnum(name[-1]) || name[-1] == '_'))
		name--;
	if (offset < 0 || size < 0)
		return false;
	g_autofree char *type = g_strndup(line, name - line);
	field->name = name;
	field->offset = offset;
	field->size = size;
	field->kind = kind_of(type, is_array, size);
	return true;
}

struct event_format *event_format_parse(const char *text, size_t size, GError **error)
{
	g_autoptr(event_format_t) format = g_new(struct event_format, 1);
	*format = (struct event_format){
		.name = "", .id = -1, .print_line = "", .text = g_strndup(size ? text : "", size)
	};
	char *rest = format->text + text_mark_length(text, size);
	for (char *line; (line = strsep(&rest, "\r\n"));) {
		line = g_strchomp(line + strspn(line, " \t"));
		if (g_str_has_prefix(line, "name:")) {
			format->name = g_strchug(line + strlen("name:"));
		} else if (g_str_has_prefix(line, "ID:")) {
			format->id = labelled_number(line, "ID:");
		} else if (g_str_has_prefix(line, "print fmt:")) {
			format->print_line = line;
			break;
		} else if (g_str_has_prefix(line, "field:") && format->field_count < MOST_FIELDS) {
			format->fields = g_renew(struct format_field, format->fields,
						 format->field_count + 1);
			format->field_count += parse_field(line + strlen("field:"),
							   &format->fields[format->field_count]);
		}
	}
	if (!format->field_count) {
		g_set_error(error, REARVIEW_ERROR, ERROR_DAMAGED, "it describes no fields");
		return NULL;
	}
	return g_steal_pointer(&format);
}

void event_format_free(struct event_format *format)
{
	if (!format)
		return;
	g_free(format->fields);
	g_free(format->text);
	g_free(format);
}

struct format_field event_format_field(const struct event_format *format, const char *name)
{
	for (size_t i = 0; i < format->field_count; i++)
		if (g_str_equal(format->fields[i].name, name))
			return format->fields[i];
	return (struct format_field){ 0 };
}
