#include "cli/json_output.h"

#include <stdio.h>

const struct option_group json_options = {
	"Options",
	(const struct option_spec[]){
		{ "json", .type = OPTION_FLAG, .help = "Print JSON; any times are in nanoseconds" },
		{ 0 },
	},
};

// ASCII, so that no name can reach a terminal as a control sequence.
static void print_value(const json_t *value)
{
	g_autofree char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
	fputs(text ? text : "null", stdout);
}

void print_json(const json_t *object)
{
	const char *key, *separator = "";
	json_t *value, *entry;
	size_t i;
	putchar('{');
	json_object_foreach((json_t *)object, key, value) {
		printf("%s\n  \"%s\": ", separator, key);
		separator = ",";
		if (!json_array_size(value))
			print_value(value);
		json_array_foreach(value, i, entry) {
			printf("%c\n    ", i ? ',' : '[');
			print_value(entry);
		}
		if (json_array_size(value))
			printf("\n  ]");
	}
	puts("\n}");
}
