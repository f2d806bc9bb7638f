// Handlers that end in tail calls. The arguments name the scenes to play.
#include <setjmp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, used))

enum {
	SLOW_MS = 400,
	ESCAPE = -1,
	FOR_EVER = -2,
};

static volatile long sink;
static jmp_buf escape;

KEPT void work(long id, long ms)
{
	if (ms == ESCAPE)
		longjmp(escape, 1);
	if (ms == FOR_EVER)
		sink = getchar();
	if (ms > 0)
		usleep(ms * 1000);
	sink = id;
}

KEPT void middle(long id, long ms)
{
	sink++;
	work(id + 1000, ms);
}

KEPT void handle(long id, long ms)
{
	sink++;
	middle(id + 1000, ms);
}

KEPT void sometimes(long id, long ms)
{
	if (ms)
		work(id, ms);
}

KEPT void halves(long id, long ms)
{
	usleep(ms * 500);
	work(id, ms / 2);
}

void (*hook)(long, long) = work;

KEPT void by_pointer(long id, long ms)
{
	sink++;
	hook(id, ms);
}

KEPT void to_library(long ms)
{
	sink++;
	usleep(ms);
}

static void play(const char *scene)
{
	if (strcmp(scene, "quick") == 0) {
		for (int i = 0; i < 10; i++)
			handle(i, 0);
	} else if (strcmp(scene, "slow") == 0) {
		handle(42, SLOW_MS);
	} else if (strcmp(scene, "halves") == 0) {
		halves(7, SLOW_MS);
	} else if (strcmp(scene, "direct") == 0) {
		work(1, SLOW_MS);
	} else if (strcmp(scene, "sometimes") == 0) {
		sometimes(1, 0);
		work(2, SLOW_MS);
		sometimes(3, SLOW_MS);
	} else if (strcmp(scene, "escape") == 0) {
		if (!setjmp(escape))
			handle(5, ESCAPE);
	} else if (strcmp(scene, "stuck") == 0) {
		handle(6, FOR_EVER);
	} else if (strcmp(scene, "busy") == 0) {
		for (long i = 0; i < 20000000; i++)
			work(i, 0);
	}
	sink++;
}

int main(int count, char **words)
{
	for (int i = 1; i < count; i++)
		play(words[i]);
	return 0;
}
