#include "source/place_check.h"

#include <Zydis/Zydis.h>

bool place_check(const struct watch *watch, struct module *module, const struct watch_place *place,
		 GError **error)
{
	if (watch->kind != WATCH_ADDRESS)
		return true;
	ZydisDecoder decoder;
	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	uint64_t start = place->function->address, wanted = place->address - start;
	size_t size = 0;
	const uint8_t *code = module_bytes(module, start, &size);
	ZydisDecodedInstruction op;
	for (size_t at = 0; code && at < MIN(wanted, size); at += op.length) {
		if (ZYAN_FAILED(ZydisDecoderDecodeInstruction(&decoder, NULL, code + at, size - at,
							      &op)))
			break; // Nothing is known of what follows.
		if (at + op.length > wanted)
			return fail_with(
				error, ERROR_FAILED,
				"the address 0x%lx is in the middle of an instruction of %s, which begins at 0x%lx",
				place->address, module_function_name(module, place->function),
				start + at);
	}
	return true;
}

void places_warn(struct source_host *host, const struct watch *watch, struct module *module,
		 const GArray *places)
{
	if (watch->kind != WATCH_LINE || !places->len)
		return;
	const struct watch_place *place = (struct watch_place *)places->data,
				 *end = place + places->len;
	if (place->line != watch->line)
		source_warn(host, "%s:%u has no code of its own, so line %u is watched instead",
			    watch->file, watch->line, place->line);
	while (place < end && !place->scattered)
		place++;
	if (place < end)
		source_warn(
			host,
			"the compiler has scattered %s:%u over %s, and only its first piece is watched",
			watch->file, place->line, module_function_name(module, place->function));
}
