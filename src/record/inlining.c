#include "record/inlining.h"

#include <time.h>

#include "base/clock.h"
#include "base/pace.h"

// Once the thread has used this much of a CPU, it looks only at each function's own unit.
#define PATIENCE_NS (250 * NS_PER_MS)

struct inlining {
	const struct triggers *triggers;
	GPtrArray *modules;
	GAsyncQueue *warnings;
	GThread *thread;
};

static bool has_patience(void)
{
	struct timespec used;
	return clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used) == 0 &&
	       used.tv_sec * NS_PER_S + used.tv_nsec < PATIENCE_NS;
}

static void examine(struct inlining *inlining, const struct watch *watch, struct module *module)
{
	g_autoptr(GArray) matches = pattern_find(watch->pattern, module);
	if (!matches->len)
		return;
	uint64_t address = g_array_index(matches, struct match, 0).function->address;
	g_autofree char *inliners = pattern_inliners(watch->pattern, module, address, has_patience);
	if (inliners)
		g_async_queue_push(
			inlining->warnings,
			g_strdup_printf(
				"'%s' is also inlined, as in %s, and those calls are not seen; name a function that holds them, use line:FILE:LINE, or mark it noinline",
				watch_function_name(watch), inliners));
}

static void *examine_all(void *data)
{
	struct inlining *inlining = data;
	pace_set(PACE_PATIENT);
	for (size_t i = 0; i < inlining->triggers->watches->len; i++) {
		const struct watch *watch = inlining->triggers->watches->pdata[i];
		for (size_t j = 0; watch->pattern && j < inlining->modules->len; j++)
			examine(inlining, watch, inlining->modules->pdata[j]);
	}
	return NULL;
}

static void inlining_free(struct inlining *inlining)
{
	g_ptr_array_unref(inlining->modules);
	g_async_queue_unref(inlining->warnings);
	g_free(inlining);
}

struct inlining *inlining_start(const struct survey *survey, const struct triggers *triggers)
{
	struct inlining *inlining = g_new(struct inlining, 1);
	*inlining = (struct inlining){ triggers, g_ptr_array_ref(survey->modules),
				       .warnings = g_async_queue_new() };
	inlining->thread = g_thread_try_new("inlining", examine_all, inlining, NULL);
	if (!inlining->thread)
		g_clear_pointer(&inlining, inlining_free);
	return inlining;
}

void inlining_report(struct inlining *inlining, struct outbox *outbox)
{
	for (char *text; inlining && (text = g_async_queue_try_pop(inlining->warnings));
	     g_free(text))
		outbox_report(outbox, REPORT_WARNING, "%s", text);
}

void inlining_finish(struct inlining *inlining, struct outbox *outbox)
{
	if (!inlining)
		return;
	g_thread_join(inlining->thread);
	inlining_report(inlining, outbox);
	inlining_free(inlining);
}
