#include "sched/capture.h"

#include <stdlib.h>

static void capture_cpu_clear(void *data)
{
	struct capture_cpu *cpu = data;
	byte_stream_free(cpu->pages);
	g_clear_pointer(&cpu->losses, g_array_unref);
}

struct capture *capture_new(void)
{
	struct capture *capture = g_new0(struct capture, 1);
	capture->cpus = g_array_new(false, true, sizeof(struct capture_cpu));
	g_array_set_clear_func(capture->cpus, capture_cpu_clear);
	capture->pids = g_hash_table_new(NULL, NULL);
	capture->gaps = g_array_new(false, false, sizeof(struct event));
	return capture;
}

void capture_free(struct capture *capture)
{
	if (!capture)
		return;
	format_set_clear(&capture->formats);
	g_array_unref(capture->cpus);
	g_hash_table_unref(capture->pids);
	g_array_unref(capture->gaps);
	g_free(capture);
}

struct capture_cpu *capture_cpu(struct capture *capture, uint32_t cpu)
{
	g_assert(cpu < MOST_CPUS);
	if (cpu >= capture->cpus->len)
		g_array_set_size(capture->cpus, cpu + 1);
	return &g_array_index(capture->cpus, struct capture_cpu, cpu);
}

void capture_set_pages(struct capture *capture, uint32_t cpu, struct byte_stream *pages,
		       uint64_t size)
{
	struct capture_cpu *entry = capture_cpu(capture, cpu);
	byte_stream_free(entry->pages);
	entry->pages = pages;
	entry->size = size;
}

void capture_add_pids(struct capture *capture, const char *text)
{
	for (char *end; text; text = end) {
		long tid = strtol(text, &end, 10), pid = strtol(end, &end, 10);
		if (end == text)
			break;
		if (tid > 0 && tid <= INT32_MAX && pid > 0 && pid <= INT32_MAX)
			g_hash_table_insert(capture->pids, GINT_TO_POINTER(tid),
					    GINT_TO_POINTER(pid));
	}
}

void capture_add_loss(struct capture *capture, uint32_t cpu, struct capture_loss loss)
{
	struct capture_cpu *entry = capture_cpu(capture, cpu);
	if (!entry->losses)
		entry->losses = g_array_new(false, false, sizeof(loss));
	g_array_append_val(entry->losses, loss);
}

struct cpu_stats cpu_stats_parse(const char *text)
{
	struct cpu_stats stats = { 0 };
	for (const char *line = text; *line; line = strchrnul(line, '\n')) {
		line += strspn(line, "\n \t");
		const char *colon = line + strcspn(line, ":\n");
		uint64_t count = *colon == ':' ? strtoull(colon + 1, NULL, 10) : 0;
		if (g_str_has_prefix(line, "overrun:"))
			stats.overwritten = count;
		else if (g_str_has_prefix(line, "dropped events:") ||
			 g_str_has_prefix(line, "commit overrun:"))
			stats.dropped += count;
		else if (g_str_has_prefix(line, "read events:"))
			stats.read = count;
	}
	return stats;
}
