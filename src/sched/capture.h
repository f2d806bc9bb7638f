// A recording of ftrace's ring buffers, whichever file it came in, and its decoding.
#pragma once

#include "sched/byte_stream.h"
#include "sched/format_set.h"
#include "sched/ftrace_page.h"
#include "trace/sink.h"

enum {
	MOST_CPUS = 8192
};

// Times are those of the pages.
struct capture_loss {
	uint64_t time; // The loss lies between the CPU's last event up to then and its next.
	uint64_t lost;
};

struct capture_cpu {
	struct byte_stream *pages; // NULL if there are none.
	uint64_t size; // If the stream has less, the file is cut.
	GArray *losses; // struct capture_loss, in time order: those that left no mark in the pages.
	uint64_t overwritten; // Events, including those that the pages count.
	bool dropped_somewhere; // Which can only have been between two pages.
};

struct capture {
	struct page_layout layout;
	struct format_set formats;
	GArray *cpus; // struct capture_cpu, by number.
	GHashTable *pids; // By tid.
	GArray *gaps; // struct event: losses whose extent is known, in trace time and in order.
	uint64_t start, end; // Of the recording, in the pages' time; both 0 if unknown.
	uint64_t start_date_ns; // Since 1970; 0 if unknown.
	bool from_whole; // Start where no CPU's events are overwritten.
	bool big_endian;
	bool partial; // Switches get EVENT_PARTIAL.
	uint32_t tick_multiplier,
		tick_shift; // From the pages' time to nanoseconds; 0 if it is that.
};

typedef struct capture capture_t;

struct capture *capture_new(void);
void capture_free(struct capture *capture);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(capture_t, capture_free)

// `cpu` is below MOST_CPUS. The result lasts until the next call.
struct capture_cpu *capture_cpu(struct capture *capture, uint32_t cpu);
// Takes the stream, in place of any earlier one.
void capture_set_pages(struct capture *capture, uint32_t cpu, struct byte_stream *pages,
		       uint64_t size);
void capture_add_loss(struct capture *capture, uint32_t cpu, struct capture_loss loss);
// From text with a tid and its pid, again and again. May be NULL.
void capture_add_pids(struct capture *capture, const char *text);

// The counters of a per_cpu/cpuN/stats file.
struct cpu_stats {
	uint64_t overwritten, dropped, read;
};

struct cpu_stats cpu_stats_parse(const char *text);

// Emits the events of all CPUs in time order, and sets the trace's notes. Uses up the streams.
bool capture_decode(struct capture *capture, struct emitter *out, GError **error);
