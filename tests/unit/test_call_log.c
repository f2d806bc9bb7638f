// The log's pieces and tables, against the same lines by printf().
#include "support.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/io.h"
#include "formats/call_log.h"

enum {
	EVENTS = 40000,
	NAMES = 80,
	MOST_DEPTH = 600,
};

static char *grouped(uint64_t number)
{
	GString *text = g_string_new(NULL);
	g_string_printf(text, "%" PRIu64, number);
	for (ssize_t at = (ssize_t)text->len - 3; at > 0; at -= 3)
		g_string_insert_c(text, at, '\'');
	return g_string_free(text, false);
}

static void print_line(GString *text, const struct trace *trace, const struct event *event,
		       const struct event *begin, size_t depth)
{
	g_autofree char *time = grouped(event->time_ns), *stack = grouped(begin->stack_bytes),
			*took = grouped(event->time_ns - begin->time_ns);
	g_string_append_printf(
		text, "%s %5d %13s %9s %*s&%s", event->kind == EVENT_END ? "RET" : "FUN",
		trace_thread(trace, event->thread)->tid, time, stack, 2 * (int)MIN(depth, 512), "",
		trace_function(trace, event->id)->name);
	if (event->kind == EVENT_END)
		g_string_append_printf(text, " (%s ns)", took);
	g_string_append_c(text, '\n');
}

// Of every magnitude below 2 to the `bits`.
static uint64_t any_number(GRand *random, int bits)
{
	uint64_t number = (uint64_t)g_rand_int(random) << 32 | g_rand_int(random);
	return number >> (64 - g_rand_int_range(random, 1, bits + 1));
}

// Two threads, of which one goes deep, through times of every length.
static void emit_calls(struct emitter *out, bool returns, GString *expected)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(2);
	static struct event open[2][MOST_DEPTH];
	size_t depths[2] = { 0, 0 };
	uint64_t time_ns = 0;
	for (uint32_t i = 0, thread = 0; i < EVENTS; i++) {
		thread ^= !g_rand_int_range(random, 0, 300);
		time_ns += any_number(random,
				      i % 50 ? 16 - 12 * (i < 1000) : 1 + (int)(i * 58 / EVENTS));
		size_t *depth = &depths[thread];
		bool ends = *depth == MOST_DEPTH ||
			    (*depth && g_rand_int_range(random, 0, 100) < 53 - 6 * (int)thread);
		struct event *begin = &open[thread][ends ? --*depth : *depth];
		if (!ends)
			*begin = (struct event){
				time_ns,
				thread,
				g_rand_int_range(random, 0, NAMES),
				EVENT_BEGIN,
				.depth = *depth,
				.stack_bytes = any_number(random, 32) & -(i % 4 ? 8 : 1)
			};
		struct event event =
			ends ? (struct event){ time_ns, thread, begin->id, .kind = EVENT_END } :
			       *begin;
		if (!ends || returns)
			print_line(expected, out->trace, &event, begin, *depth);
		*depth += !ends;
		emit(out, event);
	}
}

static void check_log(bool returns)
{
	g_autoptr(trace_t) trace = trace_new();
	trace_add_thread(trace, 1, 7, "short id");
	trace_add_thread(trace, 1, 4194303, "long id");
	for (int i = 0; i < NAMES; i++) {
		g_autofree char *name = g_strnfill(i + 1, (char)('a' + i % 26));
		trace_add_function(trace, &(struct trace_function){ .name = name });
	}
	g_auto(scoped_fd) fd = scratch_file(NULL);
	g_autoptr(outfile_t) file = outfile_over(fd, "the log", COMPRESSION_NONE, NULL);
	g_autoptr(call_log_t) log = call_log_new(
		trace, file, &(struct call_log_options){ .repeats = true, .returns = returns });
	g_autoptr(emitter_t) out = emitter_new(trace, call_log_sink(log));
	g_autoptr(GString) expected = g_string_new(NULL);
	emit_calls(out, returns, expected);
	assert_true(emitter_flush(out, NULL) && call_log_flush(log, NULL));

	g_autofree char *found = g_malloc0(expected->len + 1);
	assert_int_equal(pread(fd, found, expected->len + 1, 0), expected->len);
	assert_memory_equal(found, expected->str, expected->len);
}

static void calls_are_printed_as_by_printf(void **state)
{
	check_log(false);
}

static void returns_are_too(void **state)
{
	check_log(true);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(calls_are_printed_as_by_printf),
		cmocka_unit_test(returns_are_too),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
