// perf events that follow threads, and one ring for each CPU that they all write to.
//
// The kernel lets an event be inherited by new threads only if it is tied to one CPU, so a thread
// takes a descriptor for each. Records come out merged in the order of clock_now_ns().
#pragma once

#include <linux/perf_event.h>
#include <sys/types.h>

#include "base/cursor.h"

typedef struct perf_rings perf_rings_t;

// Each ring has `most_bytes` (a power of two), or as much as the user may lock. Fails with
// ERROR_DENIED or ERROR_UNSUPPORTED, and the remedy, where perf events cannot be used.
struct perf_rings *perf_rings_new(size_t most_bytes, GError **error);
// Closes the events too.
void perf_rings_free(struct perf_rings *rings);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(perf_rings_t, perf_rings_free)

size_t perf_rings_bytes(const struct perf_rings *rings); // Of one ring.
// Readable when a ring has taken in another eighth of its size. Reading the rings resets it.
int perf_rings_fd(const struct perf_rings *rings);

// Whether the kernel would accept the event on every CPU. If not, errno says why.
bool perf_rings_accept(const struct perf_rings *rings, struct perf_event_attr attr);
// Opens the event for a thread on every CPU, or on none. It sets the size, the clock and
// `sample_id_all`. `sample_type` must have TID, TIME and ID, and none of IDENTIFIER, IP, ADDR,
// STREAM_ID and CPU. Fails with ERROR_GONE if the thread has ended.
bool perf_rings_add(struct perf_rings *rings, struct perf_event_attr attr, pid_t tid,
		    GError **error);
// Closes the events of all but the first `count` successful calls of perf_rings_add().
void perf_rings_truncate(struct perf_rings *rings, size_t count);
// Closes the events whose thread has ended, as have all that inherited them. The others lose their
// numbers, and the descriptor may miss a wake-up.
void perf_rings_prune(struct perf_rings *rings);
size_t perf_rings_count(const struct perf_rings *rings);

// The kernel reports a loss only with the next record on that CPU, which may never come. Events
// with this `read_format` (since Linux 6.0) also keep a count, and perf_rings_lost() adds those up.
#define PERF_READ_LOST (1U << 4)
uint64_t perf_rings_lost(const struct perf_rings *rings);
// Whether a reading has found a ring without room for the longest record. Some kernels also count
// losses that have other causes.
bool perf_rings_were_full(const struct perf_rings *rings);

struct perf_record {
	uint32_t type; // PERF_RECORD_*
	uint16_t misc;
	uint16_t cpu;
	pid_t pid, tid;
	uint64_t time_ns;
	uint64_t id;
	struct cursor body; // What is left without the fields above; valid during the visit.
};

// Visits and removes the records written before this call, and returns the time of the call.
typedef void perf_record_visitor(struct perf_record *record, void *context);
uint64_t perf_rings_read(struct perf_rings *rings, perf_record_visitor *visit, void *context);
// Which perf_rings_add() a record comes from, counted from 0.
size_t perf_rings_event(const struct perf_rings *rings, const struct perf_record *record);
