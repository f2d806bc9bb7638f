#include "perf/sideband.h"

#include <elf.h>

#include "perf/perf_fields.h"
#include "symbols/address_table.h"

#define KERNEL_MAP "[kernel.kallsyms]"

enum {
	BUILD_ID_SIZE = 20
};

struct naming {
	uint64_t time_ns;
	int32_t tid;
	int32_t parent; // Whose name it takes, if it has none.
	const char *name;
};

void sideband_init(struct sideband *sideband, struct binaries *binaries)
{
	*sideband = (struct sideband){
		.history = pt_history_new(),
		.binaries = binaries,
		.namings = g_array_new(false, false, sizeof(struct naming)),
		.names = g_string_chunk_new(1024),
	};
}

void sideband_clear(struct sideband *sideband)
{
	pt_history_free(sideband->history);
	g_array_unref(sideband->namings);
	g_string_chunk_free(sideband->names);
}

static void add_mapping(struct sideband *sideband, struct perf_file_record *record,
			uint64_t time_ns)
{
	struct cursor *c = &record->body;
	struct region region = { .time_ns = time_ns, .pid = cursor_u32(c) };
	int32_t tid = cursor_u32(c);
	region.start = cursor_u64(c);
	region.end = region.start + cursor_u64(c);
	region.offset = cursor_u64(c);
	bool is_code = !(record->misc & PERF_RECORD_MISC_MMAP_DATA);
	g_autofree char *build_id = NULL;
	if (record->type == PERF_RECORD_MMAP2) {
		const uint8_t *identity = cursor_bytes(c, 4 + BUILD_ID_SIZE);
		if (identity && identity[0] && record->misc & PERF_RECORD_MISC_MMAP_BUILD_ID)
			build_id = build_id_text(identity + 4, MIN(identity[0], BUILD_ID_SIZE));
		cursor_u64(c); // Its protection and flags.
	}
	region.path = cursor_string(c);
	region.build_id = build_id;
	if (c->overrun || !is_code)
		return;
	if (g_str_has_prefix(region.path, KERNEL_MAP))
		binaries_expect_kernel(sideband->binaries, NULL, region.offset);
	if (region.pid == KERNEL_PID)
		return;
	pt_history_add_thread(sideband->history, region.pid, tid);
	pt_history_add_region(sideband->history, &region);
}

static void add_name(struct sideband *sideband, struct perf_file_record *record, uint64_t time_ns)
{
	int32_t pid = cursor_u32(&record->body);
	struct naming naming = { .time_ns = time_ns, .tid = cursor_u32(&record->body) };
	naming.name = g_string_chunk_insert_const(sideband->names, cursor_string(&record->body));
	g_array_append_val(sideband->namings, naming);
	pt_history_add_thread(sideband->history, pid, naming.tid);
	if (record->misc & PERF_RECORD_MISC_COMM_EXEC)
		pt_history_add_exec(sideband->history, time_ns, pid);
}

static void add_fork(struct sideband *sideband, struct cursor *c, uint64_t time_ns)
{
	int32_t pid = cursor_u32(c), parent = cursor_u32(c);
	struct naming naming = { .time_ns = time_ns, .tid = cursor_u32(c) };
	naming.parent = cursor_u32(c);
	pt_history_add_thread(sideband->history, pid, naming.tid);
	// What perf makes up for processes that it found running has no time.
	if (!time_ns)
		return;
	g_array_append_val(sideband->namings, naming);
	if (pid != parent)
		pt_history_add_fork(sideband->history, time_ns, pid, parent);
}

static void add_switch(struct sideband *sideband, struct perf_file_record *record,
		       struct perf_fields trailer)
{
	bool starts_trace = record->type == PERF_RECORD_ITRACE_START;
	bool leaves = !starts_trace && record->misc & PERF_RECORD_MISC_SWITCH_OUT;
	if (starts_trace) {
		trailer.pid = cursor_u32(&record->body);
		trailer.tid = cursor_u32(&record->body);
	}
	sideband->has_switches |= !starts_trace;
	if (record->type != PERF_RECORD_SWITCH_CPU_WIDE)
		pt_history_add_thread(sideband->history, trailer.pid, trailer.tid);
	if (trailer.cpu >= 0)
		pt_history_add_switch(sideband->history, trailer.time_ns, trailer.cpu,
				      leaves ? NO_TID : trailer.tid);
}

void sideband_add(struct sideband *sideband, const struct perf_file *file,
		  struct perf_file_record *record)
{
	if (record->type == PERF_RECORD_SAMPLE || record->type >= RECORD_ATTR)
		return;
	struct perf_fields trailer = perf_fields_of_other(file, record);
	switch (record->type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		add_mapping(sideband, record, trailer.time_ns);
		break;
	case PERF_RECORD_COMM:
		add_name(sideband, record, trailer.time_ns);
		break;
	case PERF_RECORD_FORK:
		add_fork(sideband, &record->body, trailer.time_ns);
		break;
	case PERF_RECORD_ITRACE_START:
	case PERF_RECORD_SWITCH:
	case PERF_RECORD_SWITCH_CPU_WIDE:
		add_switch(sideband, record, trailer);
		break;
	case PERF_RECORD_LOST:
		cursor_u64(&record->body);
		sideband->lost_records += cursor_u64(&record->body);
		break;
	default:
		break;
	}
}

bool sideband_add_kcore(struct sideband *sideband, const uint8_t *data, size_t size, GError **error)
{
	struct cursor c = cursor_over(data, size, "the copy of kcore");
	Elf64_Ehdr header;
	cursor_copy(&c, &header, sizeof(header));
	if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64)
		return fail_with(error, ERROR_DAMAGED, "the copy of kcore is no 64-bit ELF file");
	cursor_seek(&c, header.e_phoff);
	for (size_t i = 0; i < header.e_phnum; i++) {
		Elf64_Phdr segment;
		cursor_copy(&c, &segment, sizeof(segment));
		if (segment.p_type != PT_LOAD || segment.p_offset >= size)
			continue;
		struct region region = {
			.start = segment.p_vaddr,
			.end = segment.p_vaddr + MIN(segment.p_filesz, size - segment.p_offset),
			.pid = KERNEL_PID,
			.path = "[kernel]",
			.image = data + segment.p_offset,
		};
		pt_history_add_region(sideband->history, &region);
	}
	return cursor_check(&c, error);
}

void sideband_name_threads(struct sideband *sideband, struct trace *trace)
{
	address_table_sort(sideband->namings);
	g_autoptr(GHashTable) names = g_hash_table_new(NULL, NULL);
	for (size_t i = 0; i < sideband->namings->len; i++) {
		const struct naming *naming = &g_array_index(sideband->namings, struct naming, i);
		const char *name =
			naming->name ?: g_hash_table_lookup(names, GINT_TO_POINTER(naming->parent));
		g_hash_table_insert(names, GINT_TO_POINTER(naming->tid), (void *)name);
	}
	for (uint32_t i = 0; i < trace_thread_count(trace); i++) {
		struct trace_thread thread = *trace_thread(trace, i);
		const char *process = g_hash_table_lookup(names, GINT_TO_POINTER(thread.pid));
		trace_add_thread(trace, 0, thread.tid,
				 g_hash_table_lookup(names, GINT_TO_POINTER(thread.tid)));
		if (process && !*trace_process_name(trace, thread.pid))
			trace_name_process(trace, thread.pid, process);
	}
}
