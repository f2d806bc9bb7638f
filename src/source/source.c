#include "source/source.h"

void source_notice(struct source_host *host, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *text = g_strdup_vprintf(format, args);
	va_end(args);
	host->notice(host, text);
}

uint64_t ring_advice_round(double bytes)
{
	return UINT64_C(1) << g_bit_storage((uint64_t)MIN(bytes, 0x1p46));
}

void source_warn(struct source_host *host, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *text = g_strdup_vprintf(format, args);
	va_end(args);
	host->warning(host, text);
}
