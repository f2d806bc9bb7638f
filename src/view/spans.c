// The routes about one span: which lies under the pointer, and what is known of it.
#include "view/drawing.h"
#include "view/handlers.h"

enum {
	MAX_CALLERS = 200
};

static void add_event(json_t *json, const struct event *event)
{
	if (event->kind == EVENT_COUNTER) {
		json_object_set_new(json, "value",
				    json_real(event->value)); // Unless it is no number.
	} else if (event->kind == EVENT_GAP) {
		json_object_set_new(json, "lost", json_integer(event->lost));
	} else {
		json_t *args = json_array();
		for (const struct event_arg *arg = event->args;
		     json_array_size(args) < event->arg_count; arg++) {
			// As text, since the page's numbers have only 53 bits.
			json_t *value = arg->text ? text_json(arg->text) :
						    json_sprintf("%lld", (long long)arg->number);
			json_array_append_new(args, json_pack("[oo]", text_json(arg->name), value));
		}
		json_object_set_new(json, "args", args);
	}
}

json_t *span_json(struct span_ref ref)
{
	const struct track *track = ref.at.track;
	struct span span = span_of(ref);
	json_t *json =
		json_pack("{sI sI sI sI sI}", "row", (json_int_t)track->first_row + ref.at.depth,
			  "index", (json_int_t)ref.index, "start_ns", (json_int_t)span.start_ns,
			  "end_ns", (json_int_t)span.end_ns, "tag", (json_int_t)span.tag);
	if (track->events)
		add_event(json, &g_array_index(track->events, struct event, ref.index));
	else if (track->key.kind == ROW_QUEUE)
		json_object_set_new(json, "value", json_real(tag_value(span.tag)));
	return json;
}

bool answer_pick(struct view_request *request, struct reply *reply, GError **error)
{
	uint32_t number = query_number(request->query, "row", request->chart->row_count);
	struct range range = request_range(request);
	if (!query_check(request->query, error))
		return false;
	struct row_ref at = chart_row(request->chart, number);
	uint32_t index = row_pick(at.row, range.from_ns, range.to_ns);
	*reply = reply_json(index < at.row->count ? span_json((struct span_ref){ at, index }) :
						    json_null());
	return true;
}

static bool step_to_caller(struct span_ref *ref)
{
	if (!ref->at.depth)
		return false;
	struct span span = span_of(*ref);
	const struct row *above = ref->at.row - 1;
	uint32_t index = row_find(above, span.end_ns);
	if (span.tag & SPAN_WITH_CALLER)
		index = MAX(index, row_find_start(above, span.start_ns));
	if (index == above->count)
		return false;
	*ref = (struct span_ref){ { ref->at.track, above, ref->at.depth - 1 }, index };
	return true;
}

static bool step_to_callee(struct span_ref *ref)
{
	if (ref->at.depth + 1 == ref->at.track->row_count)
		return false;
	struct span span = span_of(*ref);
	const struct row *below = ref->at.row + 1;
	uint32_t index = row_find_start(below, span.start_ns);
	if (index == below->count || row_span(below, index).end_ns > span.end_ns)
		return false;
	*ref = (struct span_ref){ { ref->at.track, below, ref->at.depth + 1 }, index };
	return true;
}

bool answer_span(struct view_request *request, struct reply *reply, GError **error)
{
	enum {
		STAY,
		PREVIOUS,
		NEXT,
		CALLER,
		CALLEE
	};
	static const char *const steps[] = { "none", "previous", "next", "caller", "callee", NULL };
	unsigned step = query_choice(request->query, "step", steps);
	struct span_ref ref;
	if (!request_span(request, &ref, error))
		return false;
	bool found = step == STAY || (step == PREVIOUS && ref.index-- > 0) ||
		     (step == NEXT && ++ref.index < ref.at.row->count) ||
		     (step == CALLER && step_to_caller(&ref)) ||
		     (step == CALLEE && step_to_callee(&ref));
	*reply = reply_json(found ? span_json(ref) : json_null());
	return true;
}

static uint64_t self_ns(struct span_ref ref)
{
	struct span call = span_of(ref);
	uint64_t ns = span_ns(call);
	if (!step_to_callee(&ref))
		return ns;
	struct row_reader reader = row_reader_from(ref.at.row, ref.index);
	for (uint32_t i = ref.index; i < ref.at.row->count; i++) {
		struct span callee = row_reader_next(&reader);
		if (callee.end_ns > call.end_ns)
			break;
		ns -= span_ns(callee);
	}
	return ns;
}

bool answer_call(struct view_request *request, struct reply *reply, GError **error)
{
	struct span_ref ref;
	if (!request_span(request, &ref, error))
		return false;
	if (!row_has_frames(ref.at.row))
		return fail_with(error, ERROR_USAGE, "that row holds no calls");
	const struct trace_function *function =
		trace_function(request->chart->trace, span_of(ref).tag & SPAN_FUNCTION);
	json_t *callers = json_array();
	for (struct span_ref up = ref;
	     json_array_size(callers) < MAX_CALLERS && step_to_caller(&up);)
		json_array_append_new(callers, span_json(up));
	*reply = reply_json(json_pack("{so so so sI sI so}", "symbol", text_json(function->symbol),
				      "module", text_json(function->module), "file",
				      text_json(function->file), "line", (json_int_t)function->line,
				      "self_ns", (json_int_t)self_ns(ref), "callers", callers));
	return true;
}
