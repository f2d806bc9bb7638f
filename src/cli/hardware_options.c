#include "cli/hardware_options.h"

#include <string.h>

#define FIELD(name) offsetof(struct hardware_options, name)

const struct option_group kernel_options = {
	"Intel PT and sampling",
	(const struct option_spec[]){
		{ "sampling", 0, OPTION_FLAG, FIELD(sampling),
		  .help = "When recording, the same as --source sample" },
		{ "trace-include-kernel", 0, OPTION_FLAG, FIELD(include_kernel),
		  .help = "Trace the kernel as well" },
		{ "trace-kernel-only", 0, OPTION_FLAG, FIELD(kernel_only),
		  .help = "Trace nothing but the kernel" },
		{ "z-print-perf-commands", 0, OPTION_FLAG, FIELD(print_perf_commands),
		  .help = "Print the perf commands that are run" },
		{ 0 },
	},
};

const struct option_group hardware_options = {
	"Intel PT and sampling",
	(const struct option_spec[]){
		{ "timer-resolution", 0, OPTION_TEXT, FIELD(timer_resolution), "LEVEL",
		  .help = "Low, Normal or High; or '(Custom (cyc true) ...)' for PT, '(Sample (freq N))' for sampling" },
		{ "callgraph-mode", 0, OPTION_TEXT, FIELD(callgraph_mode), "MODE",
		  .help = "How samples get their stacks: dwarf or fp" },
		{ "events", 0, OPTION_TEXT, FIELD(events), "LIST",
		  .help = "With PT, also mark branch-misses or cache-misses" },
		{ 0 },
	},
};

json_t *hardware_options_json(const struct hardware_options *options, GError **error)
{
	if (options->include_kernel && options->kernel_only) {
		g_set_error(error, REARVIEW_ERROR, ERROR_USAGE,
			    "give only one of --trace-include-kernel and --trace-kernel-only");
		return NULL;
	}
	const struct {
		const char *name;
		const char *text;
		bool flag;
	} all[] = {
		{ "trace-include-kernel", .flag = options->include_kernel },
		{ "trace-kernel-only", .flag = options->kernel_only },
		{ "z-print-perf-commands", .flag = options->print_perf_commands },
		{ "timer-resolution", .text = options->timer_resolution },
		{ "callgraph-mode", .text = options->callgraph_mode },
		{ "events", .text = options->events },
	};
	json_t *extra = json_object();
	for (size_t i = 0; i < G_N_ELEMENTS(all); i++)
		if (all[i].text || all[i].flag)
			json_object_set_new(extra, all[i].name,
					    all[i].text ? text_json(all[i].text) : json_true());
	return extra;
}

const char *hardware_options_source(const struct hardware_options *options, const char *asked,
				    GError **error)
{
	const char *resolution = options->timer_resolution;
	bool gives_rate = resolution && strcasestr(resolution, "sample");
	const char *for_sample = options->sampling	 ? "--sampling" :
				 options->callgraph_mode ? "--callgraph-mode" :
				 gives_rate		 ? "--timer-resolution (Sample ...)" :
							   NULL;
	const char *for_either = options->include_kernel ? "--trace-include-kernel" :
				 options->kernel_only	 ? "--trace-kernel-only" :
				 resolution		 ? "--timer-resolution" :
							   NULL;
	const char *source = asked			   ? asked :
			     for_sample			   ? "sample" :
			     for_either || options->events ? "pt" :
							     "calls";
	const char *misfit = for_sample && strcmp(source, "sample") != 0  ? for_sample :
			     options->events && strcmp(source, "pt") != 0 ? "--events" :
			     strcmp(source, "calls") == 0		  ? for_either :
									    NULL;
	if (!misfit)
		return source;
	g_set_error(error, REARVIEW_ERROR, ERROR_USAGE, "%s does not go with --source %s", misfit,
		    source);
	return NULL;
}
