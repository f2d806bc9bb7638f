// How the calling thread shares a CPU with the traced program.
//
// From Linux 6.12 anybody may choose a slice, and a task that wakes preempts one whose slice is
// longer. Neither pace changes a thread's share of the CPU. Older kernels ignore both.
#pragma once

enum pace {
	// While others may be waiting for it: stopped threads, or rings that fill.
	PACE_PROMPT = 1,
	// During long work beside a running program, whose requests would otherwise wait for the
	// next timer tick. Threads that it starts inherit this, until pace_raise_priority().
	PACE_PATIENT,
};

// Cheap if nothing changes.
void pace_set(enum pace pace);

// Gives the thread a greater share, if that is allowed and the user has not chosen a priority.
// What it starts later is ordinary again.
void pace_raise_priority(void);

// Moves the thread to another CPU, if it may use one, and leaves it free to move again.
void pace_step_aside(void);
