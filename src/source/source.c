#include "source/source.h"

void source_notice(struct source_host *host, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *text = g_strdup_vprintf(format, args);
	va_end(args);
	host->notice(host, text);
}
