// Sampling as a source: with perf events, or with ptrace where those are forbidden.
#include "base/units.h"
#include "sample/sample_decode.h"
#include "sample/sampler.h"
#include "target/proc.h"

extern const struct source_type sample_source;

struct sample_source {
	struct source source;
	struct sampling sampling;
	struct sampler *sampler;
};

G_GNUC_PRINTF(2, 3)
static void notify(const struct sampling *sampling, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *text = g_strdup_vprintf(format, args);
	va_end(args);
	sampling->host->notice(sampling->host, text);
}

static struct sampler *choose_sampler(struct sampling *sampling, GError **error)
{
	const struct sample_settings *settings = &sampling->settings;
	if (settings->sampler == SAMPLER_PTRACE)
		return ptrace_sampler_new(sampling, error);
	if (settings->sampler == SAMPLER_PERF || settings->kernel >= KERNEL_REQUIRED ||
	    settings->callgraph == CALLGRAPH_BRANCH_RECORD)
		return perf_sampler_new(sampling, error);
	g_autoptr(GError) refusal = NULL;
	struct sampler *sampler = perf_sampler_new(sampling, &refusal);
	if (sampler)
		return sampler;
	notify(sampling, "sampling with ptrace, because %s", refusal->message);
	return ptrace_sampler_new(sampling, error);
}

static void sample_release(struct source *source)
{
	struct sample_source *self = (struct sample_source *)source;
	if (self->sampler)
		self->sampler->free(self->sampler);
	walker_free(self->sampling.walker);
	history_free(self->sampling.history);
	frames_free(self->sampling.frames);
	g_free(self);
}

static struct source *sample_create(const struct source_options *options, struct source_host *host,
				    GError **error)
{
	struct sample_settings asked;
	if (!sample_settings_read(options, &asked, error))
		return NULL;

	struct sample_source *self = g_new0(struct sample_source, 1);
	struct sampling *sampling = &self->sampling;
	*sampling = (struct sampling){ .options = options, .host = host, .settings = asked };
	sampling->frames = frames_new();
	sampling->walker = walker_new(sampling->frames, asked.callgraph == CALLGRAPH_FRAME_POINTER);
	sampling->history = history_new(options, error);
	self->sampler = sampling->history ? choose_sampler(sampling, error) : NULL;
	if (!self->sampler) {
		sample_release(&self->source);
		return NULL;
	}
	if (asked.period_chosen && sampling->settings.period_ns != asked.period_ns)
		notify(sampling, "sampling every %s, the shortest period that %s allows here",
		       duration_text(sampling->settings.period_ns).text, self->sampler->name);
	self->source = (struct source){ &sample_source, self->sampler->fd, UINT64_MAX, false };
	return &self->source;
}

static void copy_state(struct sample_source *self)
{
	self->source.poll_at_ns = self->sampler->poll_at_ns;
	self->source.finished = self->sampler->finished;
}

static void add_descendants(struct sample_source *self, pid_t pid)
{
	g_autoptr(GArray) children = proc_children(pid);
	for (size_t i = 0; i < children->len; i++) {
		pid_t child = g_array_index(children, pid_t, i);
		g_autoptr(GError) error = NULL;
		if (self->sampler->add_process(self->sampler, child, false, &error))
			add_descendants(self, child);
		else if (!error_is(error, ERROR_GONE))
			notify(&self->sampling, "process %d is left out: %s", child,
			       error->message);
	}
}

static bool sample_add_process(struct source *source, pid_t pid, bool before_exec, GError **error)
{
	struct sample_source *self = (struct sample_source *)source;
	if (!self->sampler->add_process(self->sampler, pid, before_exec, error))
		return false;
	if (!before_exec && !self->sampling.options->no_children)
		add_descendants(self, pid);
	copy_state(self);
	return true;
}

static bool sample_poll(struct source *source, GError **error)
{
	struct sample_source *self = (struct sample_source *)source;
	self->sampler->poll(self->sampler);
	copy_state(self);
	return history_check(self->sampling.history, error);
}

static bool sample_snapshot(struct source *source, struct snapshot *snapshot, GError **error)
{
	struct sample_source *self = (struct sample_source *)source;
	const struct sampling *sampling = &self->sampling;
	self->sampler->settle(self->sampler);
	copy_state(self);

	g_autoptr(json_t) facts = json_pack(
		"{s:s, s:s, s:I, s:b, s:b, s:b}", "sampler", self->sampler->name, "event",
		self->sampler->event, "period_ns", (json_int_t)sampling->settings.period_ns, "wall",
		sampling->settings.wall, "counts_kernel", self->sampler->counts_kernel,
		"fell_behind", self->sampler->fell_behind);
	g_autofree char *text = json_dumps(facts, JSON_COMPACT);
	g_autoptr(GString) tables = g_string_new(NULL);
	layout_text_record(tables, TAG_FACTS, text);
	history_cover(sampling->history, snapshot);
	return frames_save(sampling->frames, snapshot->directory, tables, error) &&
	       history_save(sampling->history, snapshot->directory, tables, error);
}

static struct ring_advice sample_advise(struct source *source, double times)
{
	return history_advise(((struct sample_source *)source)->sampling.history, times);
}

const struct source_type sample_source = {
	.name = "sample",
	.create = sample_create,
	.add_process = sample_add_process,
	.poll = sample_poll,
	.snapshot = sample_snapshot,
	.release = sample_release,
	.decode = sample_decode,
	.advise = sample_advise,
};
