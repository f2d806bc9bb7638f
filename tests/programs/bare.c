// A program without libc, so small that it can be stored beside a recording of it.
// Build it with -static -nostdlib -e begin.
#include <sys/syscall.h>

#include "traced.h"

static TRACED void leaf(void)
{
	EFFECT();
}

static TRACED void branch(void)
{
	for (int i = 0; i < 3; i++)
		leaf();
	EFFECT();
}

void begin(void);

static TRACED void trunk(void)
{
	for (int i = 0; i < 10; i++)
		branch();
	EFFECT();
}

void begin(void)
{
	trunk();
	__asm__ volatile("syscall" : : "a"(SYS_exit_group), "D"(0));
}
