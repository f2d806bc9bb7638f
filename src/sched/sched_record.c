#include "sched/sched_record.h"

#include <stdlib.h>

static void add_letter(struct record_layout *layout, char letter, uint64_t bits)
{
	layout->asleep_bits |= bits;
	if (letter == 'D')
		layout->state_bits[STATE_UNINTERRUPTIBLE] |= bits;
	else if (letter == 'T' || letter == 't')
		layout->state_bits[STATE_STOPPED] |= bits;
	else if (letter == 'X' || letter == 'Z' || letter == 'x')
		layout->state_bits[STATE_DEAD] |= bits;
	else if (letter == 'N') // With D, a kernel thread that waits for work.
		layout->idle_bits |= bits;
}

void record_layout_init_states(struct record_layout *layout)
{
	static const char letters[] = "SDTtXZPI";
	for (size_t i = 0; letters[i]; i++)
		add_letter(layout, letters[i], UINT64_C(1) << i);
}

// The print line names the bits in pairs such as `{ 0x02, "D" }`.
static void read_states(struct record_layout *layout, const char *print_line)
{
	for (const char *at = print_line; (at = strchr(at, '{'));) {
		char *end;
		uint64_t bits = strtoull(++at, &end, 0);
		end += strspn(end, " ,");
		if (bits && end[0] == '"' && end[1] && end[2] == '"')
			add_letter(layout, end[1], bits);
	}
	if (!layout->asleep_bits)
		record_layout_init_states(layout);
}

struct finder {
	const struct event_format *format;
	struct record_layout *layout;
	const char *missing;
};

static struct format_field find(struct finder *finder, const char *name, bool is_number)
{
	struct format_field field = event_format_field(finder->format, name);
	if (is_number != (field.kind == FIELD_NUMBER))
		field = (struct format_field){ 0 };
	if (is_number)
		finder->layout->is_usual &=
			field.size >= (g_str_equal(name, "common_flags") ? 1 : 4);
	else
		finder->layout->is_usual &=
			field.kind == FIELD_TEXT && field.size == USUAL_NAME_BYTES;
	finder->layout->least_size =
		MAX(finder->layout->least_size, (size_t)field.offset + field.size);
	return field;
}

static struct format_field need(struct finder *finder, const char *name)
{
	struct format_field field = find(finder, name, true);
	if (field.kind == FIELD_ABSENT)
		finder->missing = name;
	return field;
}

static enum record_kind kind_named(const char *name)
{
	static const char *const names[] = {
		[RECORD_SWITCH] = "sched_switch",	   [RECORD_WAKING] = "sched_waking",
		[RECORD_WAKEUP] = "sched_wakeup",	   [RECORD_WAKEUP_NEW] = "sched_wakeup_new",
		[RECORD_MIGRATION] = "sched_migrate_task",
	};
	for (size_t kind = RECORD_SWITCH; kind < G_N_ELEMENTS(names); kind++)
		if (g_str_equal(name, names[kind]))
			return kind;
	return RECORD_OTHER;
}

bool record_layout_init(struct record_layout *layout, const struct event_format *format,
			GError **error)
{
	*layout = (struct record_layout){ .kind = kind_named(format->name) };
	layout->is_usual = layout->kind != RECORD_OTHER;
	struct finder finder = { format, layout, NULL };
	layout->current = find(&finder, "common_pid", true);
	layout->context = find(&finder, "common_flags", true);
	if (layout->kind == RECORD_SWITCH) {
		layout->tid = need(&finder, "prev_pid");
		layout->name = find(&finder, "prev_comm", false);
		layout->priority = find(&finder, "prev_prio", true);
		layout->state = need(&finder, "prev_state");
		layout->next_tid = need(&finder, "next_pid");
		layout->next_name = find(&finder, "next_comm", false);
		layout->next_priority = find(&finder, "next_prio", true);
		read_states(layout, format->print_line);
	} else if (layout->kind != RECORD_OTHER) {
		bool moves = layout->kind == RECORD_MIGRATION;
		layout->tid = need(&finder, "pid");
		layout->name = find(&finder, "comm", false);
		layout->priority = find(&finder, "prio", true);
		layout->to_cpu = need(&finder, moves ? "dest_cpu" : "target_cpu");
		if (moves)
			layout->from_cpu = need(&finder, "orig_cpu");
	}
	return !finder.missing ||
	       fail_with(error, ERROR_DAMAGED, "%s has no field %s", format->name, finder.missing);
}
