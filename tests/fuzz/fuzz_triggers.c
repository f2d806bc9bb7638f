// Trigger SPECs and filters, a line each.
#include "fuzz.h"

#include "record/filter.h"
#include "record/triggers.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
	g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
	triggers_free(triggers_new(
		&(struct trigger_options){ lines, .slower_than_ns = NO_DURATION }, NULL));
	g_strfreev(filter_names(text, NULL));
	return 0;
}
