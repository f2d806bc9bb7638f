// crowds KIND COUNT: many threads at once or in turn, many children, or deep recursion.
// Each thread or child calls leaf() three times from member().
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "traced.h"

static pthread_barrier_t all_alive;
static __thread volatile int effect;

static TRACED void leaf(void)
{
	effect++;
}

static TRACED void *member(void *number)
{
	char name[16];
	snprintf(name, sizeof(name), "member %d", (int)(long)number);
	pthread_setname_np(pthread_self(), name);
	for (int i = 0; i < 3; i++)
		leaf();
	pthread_barrier_wait(&all_alive);
	return NULL;
}

static void run_threads(long count, long together)
{
	pthread_t *threads = calloc(together, sizeof(*threads));
	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, 64 << 10);
	pthread_barrier_init(&all_alive, NULL, together);
	for (long first = 0; first < count; first += together) {
		for (long i = 0; i < together; i++)
			if (pthread_create(&threads[i], &attributes, member, (void *)(first + i)))
				exit(1);
		for (long i = 0; i < together; i++)
			pthread_join(threads[i], NULL);
	}
	free(threads);
}

static void run_children(long count, const char *program)
{
	pthread_barrier_init(&all_alive, NULL, 1);
	for (long i = 0; i < count; i++) {
		int status;
		pid_t child = fork();
		if (child == 0 && program)
			execl(program, program, "threads-in-turn", "1", NULL);
		if (child == 0)
			_exit(member((void *)i) != NULL);
		if (waitpid(child, &status, 0) != child || status != 0)
			exit(1);
	}
}

static TRACED void descend(long depth)
{
	if (depth > 1)
		descend(depth - 1);
	else
		leaf();
	effect++;
}

int main(int argc, char **argv)
{
	long count = strtol(argv[2], NULL, 10);
	if (strcmp(argv[1], "threads-at-once") == 0)
		run_threads(count, count);
	else if (strcmp(argv[1], "threads-in-turn") == 0)
		run_threads(count, 1);
	else if (strcmp(argv[1], "forks") == 0)
		run_children(count, NULL);
	else if (strcmp(argv[1], "execs") == 0)
		run_children(count, argv[0]);
	else
		descend(count);
	return 0;
}
