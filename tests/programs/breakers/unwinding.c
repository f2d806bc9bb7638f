// Programs that read their own stack, leave frames without returning, or switch stacks.
#include <execinfo.h>
#include <setjmp.h>
#include <ucontext.h>

#include "scenario.h"

static TRACED void *return_address(void)
{
	EFFECT();
	return __builtin_return_address(0);
}

static TRACED void print_backtrace(void)
{
	void *frames[32];
	int depth = backtrace(frames, 32);
	for (int i = 0; i < depth; i++)
		printf("frame %d at %lx in its page\n", i, (unsigned long)frames[i] % 4096);
	EFFECT();
}

static TRACED int compare_with_backtrace(const void *a, const void *b)
{
	print_backtrace();
	return *(const int *)a - *(const int *)b;
}

SCENARIO(return_addresses)
{
	printf("%td\n", (char *)return_address() - (char *)return_addresses);
	print_backtrace();
	int values[] = { 2, 1 };
	qsort(values, 2, sizeof(int), compare_with_backtrace);
	expect_under("return_address", "return_addresses", 1);
	expect_under("print_backtrace", "return_addresses", 1);
	expect_under("print_backtrace", "compare_with_backtrace", 1);
}

static jmp_buf landing;

static TRACED void jump_from(int depth)
{
	if (depth > 1)
		jump_from(depth - 1);
	else if (depth == 1)
		longjmp(landing, 1);
	EFFECT();
}

static TRACED void jump_and_land(void)
{
	if (setjmp(landing) == 0)
		jump_from(3);
	LEAVES(1);
}

SCENARIO(long_jumps)
{
	for (int i = 0; i < 10; i++)
		jump_and_land();
	LEAVES(2);
	expect_under("jump_and_land", "long_jumps", 10);
	expect_under("jump_from", "jump_and_land", 10);
	expect_under("jump_from", "jump_from", 20);
	expect_under("leaf", "jump_and_land", 10);
	expect_under("leaf", "long_jumps", 2);
}

enum {
	COROUTINES = 3,
	STACK_BYTES = 64 << 10
};

static ucontext_t scheduler, coroutines[COROUTINES];

static TRACED void yield(int self)
{
	swapcontext(&coroutines[self], &scheduler);
	EFFECT();
}

static TRACED void step(int self)
{
	LEAVES(1);
	yield(self);
	LEAVES(1);
}

static TRACED void coroutine(int self)
{
	for (int i = 0; i < 4; i++) {
		printf("coroutine %d, step %d\n", self, i);
		step(self);
	}
	EFFECT();
}

static TRACED void resume(int which)
{
	swapcontext(&scheduler, &coroutines[which]);
	LEAVES(1);
}

static TRACED void run_coroutines(char *stacks)
{
	for (int i = 0; i < COROUTINES; i++) {
		getcontext(&coroutines[i]);
		coroutines[i].uc_stack.ss_sp = stacks + i * STACK_BYTES;
		coroutines[i].uc_stack.ss_size = STACK_BYTES;
		coroutines[i].uc_link = &scheduler;
		makecontext(&coroutines[i], (void (*)(void))coroutine, 1, i);
	}
	for (int i = 0; i < 5 * COROUTINES; i++)
		resume(i % COROUTINES);
	expect_calls("run_coroutines", 1);
	expect_calls("coroutine", COROUTINES);
	expect_under("resume", "run_coroutines", 5 * COROUTINES);
	expect_under("step", "coroutine", 4 * COROUTINES);
	expect_under("yield", "step", 4 * COROUTINES);
	expect_under("leaf", "step", 8 * COROUTINES);
	expect_under("leaf", "resume", 5 * COROUTINES);
}

SCENARIO(coroutines_on_the_heap)
{
	char *stacks = malloc(COROUTINES * STACK_BYTES);
	run_coroutines(stacks);
	free(stacks);
}

SCENARIO(coroutines_on_the_stack)
{
	char stacks[COROUTINES * STACK_BYTES];
	run_coroutines(stacks);
	EFFECT();
}
