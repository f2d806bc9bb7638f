// The perf.data container, in its file and pipe forms: events, facts and records.
#pragma once

#include <linux/perf_event.h>

#include "base/cursor.h"

// The records that perf adds to the kernel's.
enum perf_tool_record {
	RECORD_ATTR = 64,
	RECORD_TRACING_DATA = 66,
	RECORD_BUILD_ID = 67,
	RECORD_AUXTRACE_INFO = 70,
	RECORD_AUXTRACE = 71,
	RECORD_STAT_CONFIG = 75,
	RECORD_EVENT_UPDATE = 78,
	RECORD_FEATURE = 80,
	RECORD_COMPRESSED = 81,
	RECORD_COMPRESSED2 = 83,
};

struct perf_file_event {
	struct perf_event_attr attr;
	char *name;
};

typedef struct perf_file {
	GArray *events; // At least one.
	GHashTable *event_ids; // From the kernel's ids to indexes in `events`.
	GHashTable *build_ids; // By path.
	char *os_release; // Or NULL.
	GArray *parts; // A cursor for each run of records.
	bool unfinished; // perf has not completed the header, or the file is cut short.
} perf_file_t;

bool perf_file_sniff(const uint8_t *head, size_t size);
// The bytes must outlive it. Refuses, by name, the kinds that cannot be read.
struct perf_file *perf_file_new(const uint8_t *data, size_t size, GError **error);
void perf_file_free(struct perf_file *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(perf_file_t, perf_file_free)

// Adds a file of bare records, as `perf record --threads` writes beside the first.
void perf_file_add_part(struct perf_file *file, const uint8_t *data, size_t size);

struct perf_file_record {
	uint32_t type;
	uint16_t misc;
	struct cursor body; // Lasts for the visit only.
	// What follows an AUXTRACE record, for as long as the file's bytes; short if they end.
	const uint8_t *payload;
	size_t payload_size;
};

typedef void perf_visitor(struct perf_file *file, struct perf_file_record *record, void *context);

// Visits every record, with compression undone. False if some part broke off or was damaged.
bool perf_file_visit(struct perf_file *file, perf_visitor *visit, void *context);

// The event of that id, or the first one.
const struct perf_file_event *perf_file_event(const struct perf_file *file, uint64_t id);
// In lower-case hexadecimal.
char *build_id_text(const uint8_t *bytes, size_t size);
