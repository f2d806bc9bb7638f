// The text that `perf script` prints, of branches or of samples.
#include <string.h>

#include "base/units.h"
#include "formats/input.h"
#include "perf/findings.h"
#include "perf/script_line.h"
#include "pt/binaries.h"
#include "symbols/demangle.h"

enum {
	MAX_LINE = 1 << 16,
	MAX_FRAMES = 4096,
	// The text does not say how long a call instruction is.
	SHORTEST_CALL = 2,
	LONGEST_CALL = 8,
};

struct named {
	struct place place;
	uint32_t function;
};

struct script_thread {
	bool running; // The builder knows where it is.
	bool in_transaction;
};

typedef struct script {
	struct trace *trace;
	struct findings *findings;
	struct binaries *binaries;
	GHashTable *places; // Of struct named, by symbol and path.
	GString *key;
	GArray *threads; // Of struct script_thread, by the trace's index.
	bool in_sample;
	struct found_sample sample;
	GArray *frames; // Its functions, the innermost first.
	size_t line_number, unknown_lines, first_unknown;
} script_t;

static void script_clear(struct script *script)
{
	findings_free(script->findings);
	binaries_free(script->binaries);
	g_hash_table_unref(script->places);
	g_string_free(script->key, true);
	g_array_unref(script->threads);
	g_array_unref(script->frames);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(script_t, script_clear)

static struct named *new_named(struct script *script, const char *symbol, const char *path)
{
	g_autofree char *parent = place_parent_name(symbol);
	const char *own = parent ?: *symbol ? symbol : "[unknown]";
	g_autofree char *demangled = demangle(own);
	const char *slash = strrchr(path, '/');
	struct trace_function description = {
		demangled ?: own, demangled ? own : "", slash ? slash + 1 : path, "", 0,
	};
	binaries_add_source_line(script->binaries, own, &description);
	struct named *named = g_new0(struct named, 1);
	named->function = trace_add_function(script->trace, &description);
	named->place = (struct place){
		.description = *trace_function(script->trace, named->function),
		.callee = NO_CALLEE,
		.role = parent	? ROLE_PART :
			*symbol ? place_role_of(symbol) :
				  ROLE_NAMELESS,
	};
	return named;
}

// Its place has the entry that this location gives it, until the next call.
static struct named *name_location(struct script *script, const struct line_location *location)
{
	const char *symbol = location->symbol;
	uint64_t entry = location->address - location->offset;
	const struct address_name *generated =
		*symbol ? NULL : binaries_name_at(script->binaries, 0, location->address);
	if (generated) {
		symbol = generated->name;
		entry = generated->start;
	}
	g_string_assign(script->key, symbol);
	g_string_append_c(script->key, '\n');
	g_string_append(script->key, location->path);
	struct named *known = g_hash_table_lookup(script->places, script->key->str);
	if (!known) {
		known = new_named(script, symbol, location->path);
		g_hash_table_insert(script->places, g_strdup(script->key->str), known);
	}
	known->place.entry = entry;
	return known;
}

static uint32_t thread_of(struct script *script, const struct script_line *line)
{
	return trace_add_thread(script->trace, line->pid, line->tid,
				*line->command ? line->command : NULL);
}

static struct script_thread *state_of(struct script *script, const struct script_line *line)
{
	uint32_t thread = thread_of(script, line);
	if (thread >= script->threads->len)
		g_array_set_size(script->threads, thread + 1);
	return &g_array_index(script->threads, struct script_thread, thread);
}

static void add_branch(struct script *script, const struct script_line *line, struct branch branch)
{
	branch.time_ns = line->time_ns;
	branch.timed = true; // It counts only for the first branch with a new time.
	stack_builder_add(findings_stacks(script->findings), line->pid, line->tid, &branch, 1);
}

static void add_move(struct script *script, const struct script_line *line, enum branch_kind kind,
		     const struct line_location *target, uint64_t return_address)
{
	struct place *place = &name_location(script, target)->place;
	bool mid_function = kind == BRANCH_RETURN || kind == BRANCH_RESUME || kind == BRANCH_SYNC;
	if (mid_function && !target->has_offset && place->entry == target->address)
		place->entry = 0;
	add_branch(script, line,
		   (struct branch){ .kind = kind,
				    .address = target->address,
				    .return_address = return_address,
				    .place = target->address ? place : NULL });
}

static enum branch_kind kind_of(unsigned flags)
{
	if (flags & (FLAG_SYSCALL | FLAG_INTERRUPT))
		return BRANCH_ENTER_KERNEL;
	if (flags & FLAG_LEAVE_KERNEL)
		return BRANCH_LEAVE_KERNEL;
	if (flags & FLAG_ABORT)
		return BRANCH_ABORT;
	if (flags & FLAG_CALL)
		return BRANCH_CALL;
	if (flags & FLAG_RETURN)
		return BRANCH_RETURN;
	return flags & FLAG_CONDITIONAL ? BRANCH_JUMP : BRANCH_INDIRECT;
}

static void read_branch(struct script *script, const struct script_line *line)
{
	struct script_thread *state = state_of(script, line);
	unsigned flags = line->flags;
	if (flags & FLAG_START && (flags & FLAG_END || !line->to.address))
		return;
	bool ends = flags & FLAG_END || !line->to.address;
	bool was_running = state->running;
	state->running = !ends;
	if (flags & FLAG_START) {
		add_move(script, line, BRANCH_RESUME, &line->to, 0);
		return;
	}
	if (!was_running && line->from.address)
		add_move(script, line, BRANCH_SYNC, &line->from, 0);
	if (flags & FLAG_IN_TRANSACTION && !(flags & FLAG_ABORT) && !state->in_transaction)
		add_branch(script, line, (struct branch){ .kind = BRANCH_TRANSACTION });
	state->in_transaction = flags & FLAG_IN_TRANSACTION && !(flags & FLAG_ABORT);

	enum branch_kind kind = kind_of(flags);
	bool goes_past = flags & (FLAG_CALL | FLAG_SYSCALL);
	uint64_t back = line->from.address + (goes_past ? SHORTEST_CALL : 0);
	if (!ends) {
		add_move(script, line, kind, &line->to, back);
		return;
	}
	if (kind == BRANCH_RETURN || kind == BRANCH_LEAVE_KERNEL)
		add_branch(script, line, (struct branch){ .kind = kind });
	add_branch(script, line,
		   (struct branch){ .kind = flags & FLAG_SYSCALL ? BRANCH_SYSCALL : BRANCH_PAUSE,
				    .return_address = back });
}

static void read_error(struct script *script, const struct script_line *line)
{
	uint64_t start_ns = findings_start_ns(script->findings);
	if (!line->time_ns && start_ns == UINT64_MAX)
		return;
	struct script_line dated = *line;
	dated.time_ns = line->time_ns ?: start_ns; // A thread's time never goes back.
	state_of(script, line)->running = false;
	add_branch(script, &dated,
		   (struct branch){ .kind = line->is_loss ? BRANCH_LOST : BRANCH_ERROR,
				    .reason = line->message });
}

static void add_frame(struct script *script, const struct line_location *location)
{
	uint32_t function = name_location(script, location)->function;
	if (script->frames->len < MAX_FRAMES)
		g_array_append_val(script->frames, function);
}

static void end_sample(struct script *script)
{
	if (!script->in_sample)
		return;
	for (size_t i = script->frames->len; i-- > 0;)
		script->sample.stack = trace_add_stack(script->trace, script->sample.stack,
						       g_array_index(script->frames, uint32_t, i));
	findings_add_sample(script->findings, script->sample);
	g_array_set_size(script->frames, 0);
	script->in_sample = false;
}

static void begin_sample(struct script *script, const struct script_line *line)
{
	script->in_sample = true;
	script->sample = (struct found_sample){
		.time_ns = line->time_ns,
		.period = line->period,
		.thread = thread_of(script, line),
		.stack = NO_STACK,
		.event = findings_event(script->findings, line->event, 0),
	};
	if (line->from.address)
		add_frame(script, &line->from);
}

static void count_unknown(struct script *script)
{
	if (!script->unknown_lines++)
		script->first_unknown = script->line_number;
}

static enum line_kind parse_bytes(const uint8_t *bytes, size_t size, GString *copy,
				  struct script_line *line)
{
	g_string_append_len(g_string_truncate(copy, 0), (const char *)bytes, size);
	size_t mark = text_mark_length(copy->str, size);
	if (strlen(copy->str) != size)
		return LINE_UNKNOWN;
	return script_line_parse(g_strchomp(copy->str + mark), line);
}

static void read_line(struct script *script, enum line_kind kind, const struct script_line *line)
{
	if (kind != LINE_FRAME && kind != LINE_BLANK && kind != LINE_UNKNOWN)
		end_sample(script);
	switch (kind) {
	case LINE_BRANCH:
		read_branch(script, line);
		break;
	case LINE_ERROR:
		read_error(script, line);
		break;
	case LINE_FREQUENCY:
		add_branch(
			script, line,
			(struct branch){ .kind = BRANCH_FREQUENCY, .megahertz = line->megahertz });
		break;
	case LINE_SAMPLE:
		begin_sample(script, line);
		break;
	case LINE_FRAME:
		if (script->in_sample)
			add_frame(script, &line->from);
		else
			count_unknown(script);
		break;
	case LINE_UNKNOWN:
		// It may have been a heading: the frames after it are not this sample's.
		end_sample(script);
		count_unknown(script);
		break;
	case LINE_BLANK:
	case LINE_OTHER:
		break;
	}
}

static bool read_lines(struct script *script, struct infile *file, GError **error)
{
	g_autoptr(GString) copy = g_string_new("");
	bool overlong = false;
	for (;;) {
		size_t size;
		const uint8_t *bytes = infile_peek(file, MAX_LINE, &size, error);
		if (!bytes || !size)
			return bytes;
		size = MIN(size, MAX_LINE);
		size_t next, length = text_line_length((const char *)bytes, size, &next);
		bool whole = length < MAX_LINE;
		if (!overlong) {
			struct script_line line;
			script->line_number++;
			read_line(script,
				  whole ? parse_bytes(bytes, length, copy, &line) : LINE_UNKNOWN,
				  &line);
		}
		overlong = !whole;
		infile_skip(file, next);
	}
}

static bool read_script(struct input *input, struct emitter *out, GError **error)
{
	struct stack_options options = { .return_slack = LONGEST_CALL - SHORTEST_CALL };
	g_auto(script_t) script = {
		.trace = out->trace,
		.findings = findings_new(out->trace, options),
		.binaries = binaries_new(input_extra(input), input_search(input), error),
		.places = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
		.key = g_string_new(""),
		.threads = g_array_new(false, true, sizeof(struct script_thread)),
		.frames = g_array_new(false, false, sizeof(uint32_t)),
	};
	if (!script.binaries || !read_lines(&script, input_file(input), error))
		return false;
	end_sample(&script);
	if (script.unknown_lines)
		trace_warn(
			out->trace,
			"skipped %s line%s not understood, the first at line %zu; branches need "
			"`perf script --ns --itrace=be -F pid,tid,time,flags,ip,addr,sym,symoff`",
			count_text(script.unknown_lines).text,
			script.unknown_lines == 1 ? " that was" : "s that were",
			script.first_unknown);
	binaries_warn(script.binaries, out->trace);
	return findings_emit(script.findings, NULL, out, error);
}

static bool sniff_script(const uint8_t *head, size_t size)
{
	if (memchr(head, '\0', MIN(size, 256)))
		return false;
	g_autoptr(GString) copy = g_string_new("");
	for (size_t at = 0, next; at < size; at += next) {
		size_t length = text_line_length((const char *)head + at, size - at, &next);
		struct script_line line = { 0 };
		enum line_kind kind = parse_bytes(head + at, length, copy, &line);
		if (kind == LINE_BRANCH || kind == LINE_ERROR ||
		    (kind != LINE_BLANK && kind != LINE_FRAME && line.time_ns && *line.event))
			return true;
		if (g_str_has_prefix(copy->str, "# captured on"))
			return true;
	}
	return false;
}

const struct reader perf_script_reader = {
	.name = "perf script text",
	.sniff = sniff_script,
	.read = read_script,
};
