// The texts that name code: memory maps, perf maps, kallsyms, and a pattern with a name.
#include "fuzz.h"

#include "symbols/address_names.h"
#include "symbols/pattern.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autoptr(address_names_t) perf_map = perf_map_parse((const char *)data, size);
	g_autoptr(address_names_t) kallsyms = kallsyms_parse((const char *)data, size);
	address_names_find(perf_map, 0x1000);
	address_names_find(kallsyms, 0x1000);

	g_autofree char *text = g_strndup((const char *)data, size);
	g_autoptr(GArray) maps = maps_parse(text);
	maps_find(maps, 0x1000);

	g_auto(GStrv) lines = g_strsplit(text, "\n", 3);
	g_autoptr(pattern_t) pattern = lines[0] ? pattern_new(lines[0], true, NULL) : NULL;
	if (pattern && lines[1])
		pattern_match(pattern, &(struct trace_function){ lines[1], "", "module", "", 0 });
	return 0;
}
