// random_calls SEED: three threads each call a random tree of functions, leaving some by longjmp.
// It prints each call as `TID DEPTH NAME`.
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "traced.h"

enum {
	THREADS = 3,
	ROOTS = 40,
	DEEPEST = 12,
};

struct walker {
	unsigned seed;
	int tid;
	jmp_buf top;
};

typedef void node(struct walker *walker, int depth);
static node node_a, node_b, node_c, node_d;

static inline __attribute__((always_inline)) void call_any(struct walker *walker, int depth)
{
	static node *const nodes[] = { node_a, node_b, node_c, node_d };
	nodes[rand_r(&walker->seed) % 4](walker, depth);
	EFFECT();
}

// Each has a frame of another size.
#define NODE(name, bytes)                                                           \
	static TRACED void name(struct walker *walker, int depth)                   \
	{                                                                           \
		char frame[bytes];                                                  \
		snprintf(frame, sizeof(frame), "%d %d " #name, walker->tid, depth); \
		puts(frame);                                                        \
		while (depth < DEEPEST && rand_r(&walker->seed) % 100 < 58)         \
			call_any(walker, depth + 1);                                \
		if (rand_r(&walker->seed) % 200 == 0)                               \
			longjmp(walker->top, 1);                                    \
	}

NODE(node_a, 32)
NODE(node_b, 48)
NODE(node_c, 400)
NODE(node_d, 5000)

static void *walk(void *data)
{
	struct walker *walker = data;
	walker->tid = gettid();
	for (volatile int i = 0; i < ROOTS; i++)
		if (!setjmp(walker->top))
			call_any(walker, 0);
	return NULL;
}

int main(int argc, char **argv)
{
	struct walker walkers[THREADS];
	pthread_t threads[THREADS];
	for (int i = 0; i < THREADS; i++) {
		walkers[i].seed = (argc > 1 ? strtoul(argv[1], NULL, 10) : 0) * THREADS + i;
		if (pthread_create(&threads[i], NULL, walk, &walkers[i]) != 0)
			abort();
	}
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	return 0;
}
