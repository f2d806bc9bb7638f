#include "sample/sample_tables.h"

#include "symbols/module.h"

struct saved_place {
	uint64_t kind;
	const char *saved; // NULL once the module has been sought.
	struct module *module;
};

struct saved_frame {
	uint64_t address;
	uint32_t place, function;
	uint32_t first, count; // Its functions in `resolved`; none until it is met.
};

struct sample_tables {
	const struct decode_job *job;
	const char *directory;
	const struct address_names *perf_map;
	bool use_dwarf;
	GArray *places, *functions, *frames;
	GArray *resolved;
};

static void saved_place_clear(void *place)
{
	module_unref(((struct saved_place *)place)->module);
}

struct sample_tables *sample_tables_new(const struct decode_job *job, const char *directory,
					const struct address_names *perf_map)
{
	struct sample_tables *tables = g_new(struct sample_tables, 1);
	*tables = (struct sample_tables){
		.job = job,
		.directory = directory,
		.perf_map = perf_map,
		.use_dwarf = !json_is_true(json_object_get(job->extra, "no-inline")),
		.places = g_array_new(false, false, sizeof(struct saved_place)),
		.functions = g_array_new(false, false, sizeof(struct trace_function)),
		.frames = g_array_new(false, false, sizeof(struct saved_frame)),
		.resolved = g_array_new(false, false, sizeof(uint32_t)),
	};
	g_array_set_clear_func(tables->places, saved_place_clear);
	return tables;
}

void sample_tables_free(struct sample_tables *tables)
{
	if (!tables)
		return;
	g_array_unref(tables->places);
	g_array_unref(tables->functions);
	g_array_unref(tables->frames);
	g_array_unref(tables->resolved);
	g_free(tables);
}

void sample_tables_add(struct sample_tables *tables, enum layout_tag tag, struct cursor *record)
{
	if (tag == TAG_PLACE) {
		struct saved_place place = { .kind = cursor_uleb(record) };
		place.saved = cursor_string(record);
		g_array_append_val(tables->places, place);
	} else if (tag == TAG_FUNCTION) {
		struct trace_function function = { .name = cursor_string(record), .file = "" };
		function.symbol = cursor_string(record);
		function.module = cursor_string(record);
		g_array_append_val(tables->functions, function);
	} else {
		struct saved_frame frame = { .place = cursor_uleb(record) };
		frame.address = cursor_uleb(record);
		frame.function = cursor_uleb(record);
		record->overrun |= frame.place >= tables->places->len ||
				   frame.function >= tables->functions->len;
		if (!record->overrun)
			g_array_append_val(tables->frames, frame);
	}
}

static struct module *module_of(struct sample_tables *tables, struct saved_place *place)
{
	if (place->kind != PLACE_MODULE || !place->saved || !tables->use_dwarf)
		return place->module;
	g_autoptr(json_t) saved = json_loads(g_steal_pointer(&place->saved), 0, NULL);
	g_autoptr(GError) error = NULL;
	place->module = module_restore(saved, tables->directory, tables->job->search, &error);
	if (!place->module)
		trace_warn(tables->job->out->trace,
			   "some functions have no files, lines or inlined calls: %s",
			   error->message);
	return place->module;
}

static void resolve(struct sample_tables *tables, struct saved_frame *frame)
{
	struct saved_place *place =
		&g_array_index(tables->places, struct saved_place, frame->place);
	struct trace_function found[MODULE_MAX_INLINED];
	struct trace_function saved =
		g_array_index(tables->functions, struct trace_function, frame->function);
	struct module *module = module_of(tables, place);
	const struct address_name *generated =
		place->kind == PLACE_GENERATED && tables->perf_map ?
			address_names_find(tables->perf_map, frame->address) :
			NULL;
	if (generated)
		saved.name = generated->name;
	// A stripped copy of the same build knows less than the recording does.
	const struct module_function *function =
		module ? module_function_at(module, frame->address) : NULL;
	frame->count = 1;
	if (function && function->symbol)
		frame->count = module_describe_address(module, frame->address, found);
	else
		found[0] = saved;

	frame->first = tables->resolved->len;
	for (size_t i = 0; i < frame->count; i++) {
		uint32_t id = trace_add_function(tables->job->out->trace, &found[i]);
		g_array_append_val(tables->resolved, id);
	}
}

uint32_t sample_tables_push(struct sample_tables *tables, uint32_t parent, uint64_t number)
{
	if (number >= tables->frames->len)
		return NO_STACK;
	struct saved_frame *frame = &g_array_index(tables->frames, struct saved_frame, number);
	if (!frame->count)
		resolve(tables, frame);
	for (size_t i = frame->first; i < frame->first + frame->count; i++)
		parent = trace_add_stack(tables->job->out->trace, parent,
					 g_array_index(tables->resolved, uint32_t, i));
	return parent;
}

bool sample_tables_is_mark(const struct sample_tables *tables, uint64_t number)
{
	if (number >= tables->frames->len)
		return false;
	const struct saved_frame *frame =
		&g_array_index(tables->frames, struct saved_frame, number);
	return g_array_index(tables->places, struct saved_place, frame->place).kind == PLACE_MARK &&
	       frame->address != MARK_EXEC;
}
