#include "formats/cpu_turns.h"

bool cpu_turns_feed(GArray *turns, const struct event *event, struct cpu_turn *ended)
{
	if (event->kind == EVENT_GAP &&
	    (event->id == GAP_LOST_SCHED || event->id == GAP_UNRECORDED)) {
		if (event->id == GAP_UNRECORDED || event->cpu == NO_CPU)
			g_array_set_size(turns, 0);
		else if (event->cpu < turns->len)
			g_array_index(turns, struct cpu_turn, event->cpu).open = false;
	}
	if (event->kind != EVENT_SWITCH || event->cpu == NO_CPU || switch_states_thread(event))
		return false;
	if (event->cpu >= turns->len)
		g_array_set_size(turns, event->cpu + 1);
	struct cpu_turn *turn = &g_array_index(turns, struct cpu_turn, event->cpu);
	*ended = *turn;
	ended->to_ns = event->time_ns;
	*turn = (struct cpu_turn){ event->time_ns, 0, event->id, event->cpu,
				   event->id != NO_THREAD };
	return ended->open && ended->thread == event->thread;
}
