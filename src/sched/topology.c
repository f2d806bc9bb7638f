#include "sched/topology.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/io.h"
#include "sched/capture.h"
#include "trace/json_fields.h"

const char *const topology_file_names[] = { "core_id", "physical_package_id",
					    "thread_siblings_list", NULL };

int32_t numbered_name(const char *name, const char *prefix)
{
	uint64_t number;
	return g_str_has_prefix(name, prefix) &&
			       g_ascii_string_to_unsigned(name + strlen(prefix), 10, 0,
							  MOST_CPUS - 1, &number, NULL) ?
		       (int32_t)number :
		       -1;
}

// The index of the first entry whose CPU is not below `cpu`.
static size_t place_of(const json_t *topology, uint32_t cpu)
{
	size_t low = 0, high = json_array_size(topology);
	while (low < high) {
		size_t middle = (low + high) / 2;
		if (field_count(json_array_get(topology, middle), "cpu") < cpu)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

bool topology_has(const json_t *topology, uint32_t cpu)
{
	const json_t *entry = json_array_get(topology, place_of(topology, cpu));
	return entry && field_count(entry, "cpu") == cpu;
}

static json_t *entry_of(json_t *topology, uint32_t node, uint32_t cpu)
{
	if (topology_has(topology, cpu))
		return json_array_get(topology, place_of(topology, cpu));
	json_t *entry = json_pack("{si si si si si}", "cpu", cpu, "node", node, "package", node,
				  "core", cpu, "thread", 0);
	json_array_insert_new(topology, place_of(topology, cpu), entry);
	return entry;
}

// How many CPUs of a list such as "0-3,8" are below `cpu`.
static uint32_t place_in_list(const char *list, uint32_t cpu)
{
	uint32_t place = 0;
	for (char *end;; list = end + 1) {
		unsigned long first = strtoul(list, &end, 10), last = first;
		if (end == list)
			break;
		if (*end == '-')
			last = strtoul(end + 1, &end, 10);
		if (first < cpu && first <= last)
			place += MIN(last, cpu - 1) - first + 1;
		if (*end != ',')
			break;
	}
	return MIN(place, cpu);
}

void topology_add_file(json_t *topology, uint32_t node, uint32_t cpu, const char *name,
		       const char *text)
{
	json_t *entry = entry_of(topology, node, cpu);
	long number = strtol(text, NULL, 10);
	if (g_str_equal(name, "thread_siblings_list"))
		json_object_set_new(entry, "thread", json_integer(place_in_list(text, cpu)));
	else if (number >= 0 && number <= INT32_MAX)
		json_object_set_new(entry, g_str_equal(name, "core_id") ? "core" : "package",
				    json_integer(number));
}

char *topology_file_text(const json_t *topology, const json_t *entry, const char *name)
{
	if (!g_str_equal(name, "thread_siblings_list"))
		return g_strdup_printf(
			"%" PRIu64 "\n",
			field_count(entry, g_str_equal(name, "core_id") ? "core" : "package"));
	GString *list = g_string_new(NULL);
	for (size_t i = 0; i < json_array_size(topology); i++) {
		const json_t *other = json_array_get(topology, i);
		if (field_count(other, "core") == field_count(entry, "core") &&
		    field_count(other, "package") == field_count(entry, "package"))
			g_string_append_printf(list, "%s%" PRIu64, list->len ? "," : "",
					       field_count(other, "cpu"));
	}
	return g_string_free(g_string_append_c(list, '\n'), false);
}

static void read_cpus(json_t *topology, uint32_t node, const char *folder)
{
	g_autoptr(GDir) listing = g_dir_open(folder, 0, NULL);
	for (const char *name; listing && (name = g_dir_read_name(listing));) {
		int32_t cpu = numbered_name(name, "cpu");
		for (const char *const *file = topology_file_names; cpu >= 0 && *file; file++) {
			g_autofree char *text = file_text("%s/%s/topology/%s", folder, name, *file);
			if (text)
				topology_add_file(topology, node, cpu, *file, text);
		}
	}
}

json_t *topology_read(const char *devices)
{
	json_t *topology = json_array();
	g_autofree char *nodes = g_build_filename(devices, "system", "node", NULL);
	g_autoptr(GDir) listing = g_dir_open(nodes, 0, NULL);
	for (const char *name; listing && (name = g_dir_read_name(listing));) {
		int32_t node = numbered_name(name, "node");
		g_autofree char *folder = g_build_filename(nodes, name, NULL);
		if (node >= 0)
			read_cpus(topology, node, folder);
	}
	g_autofree char *cpus = g_build_filename(devices, "system", "cpu", NULL);
	if (!json_array_size(topology))
		read_cpus(topology, 0, cpus);
	return topology;
}
