// The text of `perf script`, and with it every rule of the stack builder; and hits.sexp.
#include "fuzz.h"

#include "formats/input.h"
#include "perf/hits.h"

extern const struct reader perf_script_reader;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autoptr(trace_t) trace = trace_new();
	g_autoptr(input_t) input = input_open(fuzz_file(data, size), NULL, NULL);
	if (input && input_reader(input) == &perf_script_reader)
		input_read(input, trace, fuzz_sink(trace), NULL);

	g_autofree char *text = g_strndup((const char *)data, size);
	g_autoptr(findings_t) findings = findings_new(trace, (struct stack_options){ 0 });
	g_autoptr(emitter_t) out = emitter_new(trace, fuzz_sink(trace));
	if (text && hits_parse(text, findings, NULL))
		findings_emit(findings, NULL, out, NULL);
	return 0;
}
