// last_moments ENDING: makes 1000 calls on each of two threads, then ends that way in end_here().
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "traced.h"

static sem_t bystander_is_done;
static volatile int sum, *volatile nowhere;

static TRACED void step(int i)
{
	sum += i;
}

static TRACED void *bystander(void *unused)
{
	for (int i = 0; i < 1000; i++)
		step(i);
	sem_post(&bystander_is_done);
	for (;;)
		pause();
}

static TRACED void end_here(const char *ending)
{
	if (strcmp(ending, "segfault") == 0)
		*nowhere = 1;
	else if (strcmp(ending, "abort") == 0)
		abort();
	else if (strcmp(ending, "kill") == 0)
		raise(SIGKILL);
	else if (strcmp(ending, "_exit") == 0)
		_exit(42);
	puts("waiting");
	fflush(stdout);
	for (;;)
		pause();
}

static TRACED void work(const char *ending, long steps)
{
	for (long i = 0; i < steps; i++)
		step(1);
	end_here(ending);
	sum++;
}

int main(int argc, char **argv)
{
	pthread_t thread;
	sem_init(&bystander_is_done, 0, 0);
	pthread_create(&thread, NULL, bystander, NULL);
	sem_wait(&bystander_is_done);
	work(argv[1], argc > 2 ? strtol(argv[2], NULL, 10) : 1000);
	return sum;
}
