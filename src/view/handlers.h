// The routes' handlers, by the file that has them.
#pragma once

#include "view/request.h"

// files.c
route_handler answer_page_file, answer_perfetto_file, answer_source;

// outline.c
route_handler answer_trace;

// viewport.c
route_handler answer_marks, answer_wakeups;

// spans.c
route_handler answer_pick, answer_span, answer_call;
// What the page needs to show a span and to name it again.
json_t *span_json(struct span_ref ref);

// search.c
route_handler answer_search;

// sums.c
route_handler answer_functions, answer_flame, answer_threads, answer_fxt;

// compare.c
route_handler answer_function;

// causes.c
route_handler answer_explain, answer_trigger;
