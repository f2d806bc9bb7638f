#include "symbols/landings.h"

#include <dwarf.h>

#include "symbols/frame_table.h"

bool module_landings(struct module *module, const struct module_function *function,
		     GArray *landings)
{
	size_t size = 0;
	const uint8_t *bytes = function->lsda ? module_bytes(module, function->lsda, &size) : NULL;
	if (!bytes)
		return !function->lsda;
	struct frame_table table = {
		.section = cursor_over(bytes, size, "an exception table"),
		.address = function->lsda,
	};
	struct cursor c = table.section;
	uint8_t encoding = cursor_u8(&c);
	uint64_t pad_base = encoding == DW_EH_PE_omit ? function->address :
							frame_table_pointer(&table, &c, encoding);
	if (cursor_u8(&c) != DW_EH_PE_omit)
		cursor_uleb(&c); // Where the types are.
	encoding = cursor_u8(&c);
	struct cursor calls = cursor_slice(&c, cursor_uleb(&c));
	while (cursor_left(&calls)) {
		struct landing landing;
		landing.start = function->address + frame_table_pointer(&table, &calls, encoding);
		landing.end = landing.start + frame_table_pointer(&table, &calls, encoding);
		uint64_t pad = frame_table_pointer(&table, &calls, encoding);
		landing.pad = pad_base + pad;
		cursor_uleb(&calls); // The action.
		if (pad && !calls.overrun)
			g_array_append_val(landings, landing);
	}
	return !calls.overrun;
}
