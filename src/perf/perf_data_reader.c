// A perf.data file, pipe or folder.
#include "formats/input.h"
#include "perf/perf_data.h"
#include "perf/perf_file.h"

static bool add_input(struct perf_data *data, struct input *input, GError **error)
{
	if (!input_file(input))
		return perf_data_add_path(data, input_path(input), false, error);
	size_t size;
	const uint8_t *bytes = infile_map(input_file(input), &size, error);
	return bytes && perf_data_add_bytes(data, bytes, size, error);
}

static bool read_perf_data(struct input *input, struct emitter *out, GError **error)
{
	g_autoptr(perf_data_t) data =
		perf_data_new(out->trace, input_extra(input), input_search(input), error);
	return data && add_input(data, input, error) &&
	       perf_data_decode(data, input_file(input), error) &&
	       findings_emit(perf_data_findings(data), NULL, out, error);
}

const struct reader perf_data_reader = {
	.name = "perf.data",
	.sniff = perf_file_sniff,
	.sniff_folder = perf_data_is_folder,
	.read = read_perf_data,
};
