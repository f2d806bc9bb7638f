#include "analysis/sched_rows.h"

#include "trace/event.h"

json_t *sched_row_of_thread(const struct trace *trace, uint32_t thread)
{
	if (thread == NO_THREAD)
		return json_null();
	const struct trace_thread *entry = trace_thread(trace, thread);
	return json_pack("{si si so}", "pid", entry->pid, "tid", entry->tid, "name",
			 text_json(entry->name));
}
