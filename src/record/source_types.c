#include "record/source_types.h"

#include <string.h>

#define ENTRY(name) extern const struct source_type name;
#include "sources.inc"
#undef ENTRY

const struct source_type *source_type_named(const char *name, GError **error)
{
	static const struct source_type *const types[] = {
#define ENTRY(name) &(name),
#include "sources.inc"
#undef ENTRY
		NULL
	};
	for (const struct source_type *const *type = types; *type; type++)
		if (strcmp((*type)->name, name) == 0)
			return *type;
	g_set_error(error, REARVIEW_ERROR, ERROR_UNSUPPORTED,
		    "this release has no source named '%s'", name);
	return NULL;
}
