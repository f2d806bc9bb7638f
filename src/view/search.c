// Finds calls, sampled frames and instants by name, or in a trace with neither calls nor samples,
// a thread's turns on a CPU. Matches are in the order of their start,
// then of their row.
#include "view/handlers.h"

enum search_goal {
	GOAL_NEXT,
	GOAL_PREVIOUS,
	GOAL_SLOWEST,
};

struct place {
	uint64_t start_ns;
	uint32_t row;
	uint32_t index;
};

static bool place_is_before(struct place a, struct place b)
{
	if (a.start_ns != b.start_ns)
		return a.start_ns < b.start_ns;
	return a.row != b.row ? a.row < b.row : a.index < b.index;
}

struct candidate {
	struct place place;
	bool found;
};

static void keep_first(struct candidate *best, struct place place)
{
	if (!best->found || place_is_before(place, best->place))
		*best = (struct candidate){ place, true };
}

static void keep_last(struct candidate *best, struct place place)
{
	if (!best->found || place_is_before(best->place, place))
		*best = (struct candidate){ place, true };
}

struct search {
	const struct view_request *request;
	struct range range;
	const bool *functions; // Which match.
	const bool *names;
	const bool *threads;
};

// The matches, seen from one place.
struct survey {
	uint64_t count;
	uint64_t count_before;
	uint64_t count_after;
	struct candidate first, last, previous, next, slowest;
	uint64_t slowest_ns;
};

static void survey_row(struct survey *survey, const struct search *search, uint32_t number,
		       struct place from)
{
	struct row_ref at = chart_row(search->request->chart, number);
	const struct row *row = at.row;
	bool framed = row_has_frames(row);
	const bool *wanted = framed		       ? search->functions :
			     row->kind == ROW_INSTANTS ? search->names :
			     row->kind == ROW_RUNNING  ? search->threads :
							 NULL;
	uint32_t thread = at.track->key.thread;
	if (!wanted || (thread != NO_THREAD && !range_has_thread(&search->range, thread)))
		return;
	uint32_t mask = framed ? SPAN_FUNCTION : UINT32_MAX;
	struct row_part part = row_part(row, &search->range);
	struct row_reader reader = row_reader_from(row, part.first);
	for (uint32_t i = part.first; i < part.end; i++) {
		struct span span = row_reader_next(&reader);
		if (!wanted[span.tag & mask])
			continue;
		struct place place = { span.start_ns, number, i };
		survey->count++;
		keep_first(&survey->first, place);
		keep_last(&survey->last, place);
		if (place_is_before(place, from)) {
			survey->count_before++;
			keep_last(&survey->previous, place);
		} else if (place_is_before(from, place)) {
			survey->count_after++;
			keep_first(&survey->next, place);
		}
		// Only what lies in the range counts, as in the function table.
		uint64_t length_ns = MIN(span.end_ns, search->range.to_ns) -
				     MAX(span.start_ns, search->range.from_ns);
		if (!survey->slowest.found || length_ns > survey->slowest_ns) {
			survey->slowest = (struct candidate){ place, true };
			survey->slowest_ns = length_ns;
		}
	}
}

static struct survey survey_from(const struct search *search, struct place from)
{
	struct survey survey = { 0 };
	for (uint32_t number = 0;
	     number < search->request->chart->row_count && !search->request->cancelled; number++)
		survey_row(&survey, search, number, from);
	return survey;
}

// Past the last match comes the first. `*rank` counts from 1.
static struct candidate search_choose(const struct search *search, const struct survey *survey,
				      enum search_goal goal, uint64_t *rank)
{
	if (goal == GOAL_NEXT) {
		*rank = survey->next.found ? survey->count - survey->count_after + 1 : 1;
		return survey->next.found ? survey->next : survey->first;
	}
	if (goal == GOAL_PREVIOUS) {
		*rank = survey->previous.found ? survey->count_before : survey->count;
		return survey->previous.found ? survey->previous : survey->last;
	}
	*rank = survey_from(search, survey->slowest.place).count_before + 1;
	return survey->slowest;
}

static bool name_matches(const char *name, const char *folded_text)
{
	g_autofree char *valid = text_valid(name);
	g_autofree char *folded = g_utf8_strdown(valid, -1);
	return strstr(folded, folded_text) != NULL;
}

// NULL if threads are not searched.
static bool *match_threads(const struct chart *chart, const struct range *range, const char *text)
{
	if (chart->call_count || chart->sample_count)
		return NULL;
	bool *threads = g_new0(bool, (size_t)trace_thread_count(chart->trace) + 1);
	for (uint32_t id = 0; id < trace_thread_count(chart->trace); id++) {
		const struct trace_thread *thread = trace_thread(chart->trace, id);
		g_autofree char *label = g_strdup_printf("%s %d", thread->name, thread->tid);
		threads[id] = range_has_thread(range, id) && name_matches(label, text);
	}
	return threads;
}

bool answer_search(struct view_request *request, struct reply *reply, GError **error)
{
	static const char *const goals[] = { "next", "previous", "slowest", NULL };
	const struct trace *trace = request->chart->trace;
	struct query *query = request->query;
	enum search_goal goal = query_choice(query, "go", goals);
	struct range range = request_range(request);
	g_autofree bool *functions = g_new0(bool, (size_t)trace_function_count(trace) + 1);
	g_autofree bool *names = g_new0(bool, (size_t)trace_name_count(trace) + 1);
	g_autofree bool *threads = NULL;
	if (query_has(query, "function")) {
		functions[query_number(query, "function", trace_function_count(trace))] = true;
	} else {
		g_autofree char *text = g_utf8_strdown(query_text(query, "text"), -1);
		for (uint32_t id = 0; id < trace_function_count(trace); id++)
			functions[id] = name_matches(trace_function(trace, id)->name, text);
		for (uint32_t id = 0; id < trace_name_count(trace); id++)
			names[id] = name_matches(trace_name(trace, id), text);
		threads = match_threads(request->chart, &range, text);
	}

	struct place from = { .row = UINT32_MAX };
	if (query_has(query, "row")) {
		struct span_ref ref;
		if (!request_span(request, &ref, error))
			return false;
		from = (struct place){ span_of(ref).start_ns,
				       ref.at.track->first_row + ref.at.depth, ref.index };
	} else if (query_has(query, "time")) {
		from.start_ns = query_number(query, "time", CHART_MAX_NS);
	}
	if (!query_check(query, error))
		return false;

	// From a bare time, what starts just then is next. One nanosecond back, behind every row,
	// says that, and at zero the search wraps round to the same.
	if (from.row == UINT32_MAX)
		from.start_ns--;
	struct search search = { request, range, functions, names, threads };
	struct survey survey = survey_from(&search, from);
	uint64_t rank;
	struct candidate match = search_choose(&search, &survey, goal, &rank);
	*reply = reply_json(match.found ?
				    json_pack("{sI sI so}", "count", (json_int_t)survey.count,
					      "rank", (json_int_t)rank, "span",
					      span_json((struct span_ref){
						      chart_row(request->chart, match.place.row),
						      match.place.index })) :
				    json_null());
	return true;
}
