#include "trace/sink.h"

struct emitter *emitter_new(struct trace *trace, struct sink *sink)
{
	struct emitter *emitter = g_new0(struct emitter, 1);
	emitter->trace = trace;
	emitter->sink = sink;
	return emitter;
}

void emitter_free(struct emitter *emitter)
{
	if (!emitter)
		return;
	g_clear_error(&emitter->error);
	g_free(emitter);
}

bool emitter_flush(struct emitter *emitter, GError **error)
{
	if (emitter->count && !emitter->error)
		emitter->sink->consume(emitter->sink, emitter->events, emitter->count,
				       &emitter->error);
	emitter->count = 0;
	if (emitter->error)
		g_propagate_error(error, g_error_copy(emitter->error));
	return !emitter->error;
}
