// A library whose busy function is named by the macro WORK. STEP makes the code of two differ.
#ifndef WORK
#define WORK plugin_work
#define STEP 1
#endif

void plugin_entry(long steps);

static __attribute__((noinline)) void WORK(long steps)
{
	for (long i = 0; i < steps; i += STEP)
		__asm__ volatile("" : "+r"(i));
}

void plugin_entry(long steps)
{
	WORK(steps);
	__asm__ volatile("");
}
