// A SchedViz archive or a trace-cmd file, through its reader and the scheduler's analyses.
#include "fuzz.h"

#include "analysis/sched_report.h"
#include "formats/input.h"

extern const struct reader archive_reader, dat_reader;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autoptr(input_t) input = input_open(fuzz_file(data, size), NULL, NULL);
	if (!input ||
	    (input_reader(input) != &archive_reader && input_reader(input) != &dat_reader))
		return 0;
	g_autoptr(trace_t) trace = trace_new();
	if (!input_read(input, trace, fuzz_sink(trace), NULL))
		return 0;
	g_autoptr(sched_report_t) report = sched_report_new(
		trace, &(struct sched_report_options){ .to_ns = UINT64_MAX, .antagonists_tid = 2 });
	input_read(input, trace, sched_report_sink(report), NULL);
	json_decref(sched_report_finish(report, NULL));
	return 0;
}
