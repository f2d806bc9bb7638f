// Makes events of the kernel's records: tids become threads with their latest names, and a
// wakeup gets its waker.
#pragma once

#include "sched/format_set.h"
#include "trace/sink.h"

typedef struct translator translator_t;

// `pids` maps tids to their pids, as far as known, and outlives the translator. May be NULL.
struct translator *translator_new(struct emitter *out, GHashTable *pids);
void translator_free(struct translator *translator);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(translator_t, translator_free)

// NO_THREAD for the idle task, and for a tid that cannot be one.
uint32_t translator_thread(struct translator *translator, int32_t tid);

// Records come in time order, each with the CPU that wrote it. Until a sched_wakeup shows that
// those were recorded, each sched_waking stands in for one, marked EVENT_ESTIMATED.
void translator_take(struct translator *translator, uint64_t time_ns, uint16_t cpu,
		     const struct sched_record *record, uint8_t flags);
// Any event as an instant, whose arguments are its numbers and texts.
void translator_take_other(struct translator *translator, uint64_t time_ns, uint16_t cpu,
			   const struct known_event *known, const uint8_t *data, size_t size);
