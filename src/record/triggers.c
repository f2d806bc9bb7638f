#include "record/triggers.h"

#include <string.h>

#include "base/clock.h"
#include "base/units.h"
#include "source/source.h"

// A `>` that does not belong to the name, as those of `f<int>` and `operator>` do.
static const char *find_threshold(const char *spec)
{
	const char *mark = strrchr(spec, '>');
	if (!mark)
		return NULL;
	const char *after = mark + 1 + strspn(mark + 1, " ");
	bool numeric = g_ascii_isdigit(after[*after == '.' || *after == '-']);
	bool in_name = strchr(spec, '<') || strstr(spec, "operator");
	return numeric || !in_name ? mark : NULL;
}

// A `..` that is not part of a path, an ellipsis or a mangled Rust name.
static const char *find_interval(const char *spec)
{
	for (const char *at = spec; (at = strstr(at, "..")); at += strspn(at, ".")) {
		bool mangled = g_str_has_prefix(spec, "_ZN") && at[-1] != 'E';
		if (at[2] != '/' && at[2] != '.' && !mangled)
			return at;
	}
	return NULL;
}

struct spec_parts spec_split(const char *spec)
{
	struct spec_parts parts = { 0 };
	const char *mark = find_threshold(spec);
	if (mark)
		parts.threshold = g_strstrip(g_strdup(mark + 1));
	g_autofree char *places = mark ? g_strndup(spec, mark - spec) : g_strdup(spec);
	const char *dots = find_interval(places);
	if (dots)
		parts.end = g_strstrip(g_strdup(dots + 2));
	parts.begin = g_strstrip(dots ? g_strndup(places, dots - places) : g_strdup(places));
	return parts;
}

char *spec_join(const struct spec_parts *parts)
{
	return g_strconcat(parts->begin, parts->end ? ".." : "", parts->end ? parts->end : "",
			   parts->threshold ? ">" : NULL, parts->threshold, NULL);
}

void spec_parts_clear(struct spec_parts *parts)
{
	g_free(parts->begin);
	g_free(parts->end);
	g_free(parts->threshold);
}

struct builder {
	struct triggers *triggers;
	const struct trigger_options *options;
	int key;
	bool key_used, slower_than_used, timed;
};

static struct watch *add_watch(struct triggers *triggers, const char *text, bool optional,
			       uint32_t *index, GError **error)
{
	for (*index = 0; *index < triggers->watches->len; ++*index) {
		struct watch *watch = triggers->watches->pdata[*index];
		if (strcmp(watch->text, text) == 0) {
			watch->optional &= optional;
			return watch;
		}
	}
	struct watch *watch = watch_parse(text, error);
	if (watch) {
		watch->optional = optional;
		g_ptr_array_add(triggers->watches, watch);
	}
	return watch;
}

static void append(struct triggers *triggers, struct trigger trigger,
		   const struct spec_parts *parts)
{
	trigger.text = spec_join(parts);
	triggers->list = g_renew(struct trigger, triggers->list, triggers->count + 1);
	triggers->list[triggers->count++] = trigger;
}

// The threshold of something that has a duration: its own, or what the options say.
static bool take_threshold(struct builder *builder, struct spec_parts *parts, uint64_t *ns,
			   GError **error)
{
	const struct trigger_options *options = builder->options;
	builder->timed = true;
	if (parts->threshold)
		return duration_parse(parts->threshold, ns, error);
	*ns = options->slowest ? 0 : NO_DURATION;
	if (options->slower_than_ns != NO_DURATION) {
		*ns = options->slower_than_ns;
		parts->threshold = g_strdup(duration_text(*ns).text);
		builder->slower_than_used = true;
	}
	return true;
}

static bool add_interval(struct builder *builder, struct spec_parts *parts, bool is_mark,
			 GError **error)
{
	struct triggers *triggers = builder->triggers;
	struct trigger trigger = { TRIGGER_INTERVAL, .key = builder->key };
	struct watch *begin = add_watch(triggers, parts->begin, is_mark, &trigger.begin, error);
	struct watch *end =
		begin ? add_watch(triggers, parts->end, is_mark, &trigger.end, error) : NULL;
	if (!end || !take_threshold(builder, parts, &trigger.threshold_ns, error))
		return false;
	if (begin->kind == WATCH_SIGNAL || end->kind == WATCH_SIGNAL)
		return fail_with(error, ERROR_USAGE, "a signal cannot be one end of an interval");
	if (is_mark)
		trigger.key = 0;
	else if (trigger.threshold_ns == NO_DURATION)
		trigger.threshold_ns = 0;
	builder->key_used |= !is_mark;
	append(triggers, trigger, parts);
	return true;
}

static bool add_place(struct builder *builder, struct spec_parts *parts, GError **error)
{
	struct trigger trigger = { .end = NO_WATCH, .threshold_ns = NO_DURATION, .key = -1 };
	struct watch *watch =
		add_watch(builder->triggers, parts->begin, false, &trigger.begin, error);
	if (!watch)
		return false;
	if (watch->kind == WATCH_FUNCTION) {
		if (!take_threshold(builder, parts, &trigger.threshold_ns, error))
			return false;
		trigger.kind = trigger.threshold_ns == NO_DURATION ? TRIGGER_CALL : TRIGGER_SLOW;
		watch->exits = true;
		watch->needs_exits |= trigger.kind == TRIGGER_SLOW;
	} else if (parts->threshold) {
		return fail_with(error, ERROR_USAGE,
				 "only a function or an interval, BEGIN..END, has a duration");
	} else {
		trigger.kind = watch->kind == WATCH_SIGNAL ? TRIGGER_SIGNAL : TRIGGER_CALL;
	}
	append(builder->triggers, trigger, parts);
	return true;
}

// `.` or `.@MODULE`: whichever of the conventional marks the program has.
static bool add_marks(struct builder *builder, const struct spec_parts *spec, GError **error)
{
	static const char *const names[] = { "magic_trace_stop_indicator", "rearview_snapshot" };
	const char *module = spec->begin + 1;
	for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
		g_auto(spec_parts_t) parts = { .begin = g_strconcat(names[i], module, NULL) };
		struct trigger trigger = { TRIGGER_CALL, .end = NO_WATCH, .key = -1 };
		struct watch *watch =
			add_watch(builder->triggers, parts.begin, true, &trigger.begin, error);
		if (!watch)
			return false;
		append(builder->triggers, trigger, &parts);
	}
	g_auto(spec_parts_t)
		parts = { g_strconcat("rearview_begin", module, NULL),
			  g_strconcat("rearview_end", module, NULL), g_strdup(spec->threshold) };
	return add_interval(builder, &parts, true, error);
}

static bool add_spec(struct builder *builder, const char *spec, GError **error)
{
	g_auto(spec_parts_t) parts = spec_split(spec);
	bool is_marks = strcmp(parts.begin, ".") == 0 || g_str_has_prefix(parts.begin, ".@");
	bool added = parts.end ? add_interval(builder, &parts, false, error) :
		     is_marks  ? add_marks(builder, &parts, error) :
				 add_place(builder, &parts, error);
	if (!added)
		g_prefix_error(error, "--trigger '%s': ", spec);
	return added;
}

static bool parse_key(const char *text, int *key, GError **error)
{
	uint64_t number;
	if (!g_str_has_prefix(text, "arg") ||
	    !g_ascii_string_to_unsigned(text + 3, 10, 0, WATCH_ARGS, &number, NULL))
		return fail_with(error, ERROR_USAGE,
				 "--key: '%s' is not one of arg1 (the first argument) to arg%d",
				 text, WATCH_ARGS);
	*key = number ? (int)number - 1 : 0; // Whoever counts from zero means the first, too.
	return true;
}

static bool check_options_used(const struct builder *builder, GError **error)
{
	const struct trigger_options *options = builder->options;
	if (options->slower_than_ns != NO_DURATION && !builder->slower_than_used)
		return fail_with(
			error, ERROR_USAGE,
			"--slower-than needs a --trigger that names a function or an interval, and has no >TIME of its own");
	if (options->slowest && !builder->timed)
		return fail_with(
			error, ERROR_USAGE,
			"--slowest needs a --trigger that names a function or an interval");
	if (options->key && !builder->key_used)
		return fail_with(error, ERROR_USAGE,
				 "--key needs an interval, as in --trigger 'BEGIN..END>2ms'");
	return true;
}

struct triggers *triggers_new(const struct trigger_options *options, GError **error)
{
	g_autoptr(triggers_t) triggers = g_new0(struct triggers, 1);
	triggers->watches = g_ptr_array_new_with_free_func((GDestroyNotify)watch_free);
	triggers->slowest = options->slowest;
	triggers->most_hits =
		options->multi_snapshot || options->slowest ? DEFAULT_MAX_SNAPSHOTS : 1;
	if (options->max_snapshots)
		triggers->most_hits = options->max_snapshots;

	struct builder builder = { triggers, options, .key = -1 };
	if (options->key && !parse_key(options->key, &builder.key, error))
		return NULL;
	for (char **spec = options->specs; spec && *spec; spec++)
		if (!add_spec(&builder, *spec, error))
			return NULL;
	return check_options_used(&builder, error) ? g_steal_pointer(&triggers) : NULL;
}

void triggers_free(struct triggers *triggers)
{
	if (!triggers)
		return;
	for (size_t i = 0; i < triggers->count; i++)
		g_free(triggers->list[i].text);
	g_free(triggers->list);
	g_ptr_array_unref(triggers->watches);
	g_free(triggers);
}

uint64_t triggers_slow_ns(const struct triggers *triggers)
{
	const uint64_t for_ranking_ns = 100 * NS_PER_US; // --slowest needs no threshold.
	uint64_t least = NO_DURATION;
	for (size_t i = 0; i < triggers->count; i++) {
		const struct trigger *trigger = &triggers->list[i];
		if (trigger->kind == TRIGGER_SLOW)
			least = MIN(least,
				    trigger->threshold_ns ? trigger->threshold_ns : for_ranking_ns);
	}
	return least == NO_DURATION ? 0 : least;
}

static bool is_among(uint32_t watch, uint64_t watches)
{
	return watch < 64 && (watches >> watch & 1);
}

bool triggers_work_without(const struct triggers *triggers, uint64_t watches)
{
	for (size_t i = 0; i < triggers->count; i++)
		if (!is_among(triggers->list[i].begin, watches) &&
		    !is_among(triggers->list[i].end, watches))
			return true;
	return false;
}
