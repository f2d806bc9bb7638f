// Programs that break tracers. Each file holds scenarios, and its first argument names one.
//
// A scenario prints what it computed, which must not change under a tracer, and lines that begin
// with "expect", which say what the trace must hold.
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "traced.h"

// With its return this makes two bytes, the least that a jump needs. shapes.S has a function of
// one.
#define SMALLEST_BODY() __asm__ volatile("nop")

#define CHECK(condition) check(condition, #condition)

static inline void check(bool holds, const char *condition)
{
	if (holds)
		return;
	printf("failed: %s (%m)\n", condition);
	exit(99);
}

// `name` is called `count` times directly from `parent`, and only from parents named this way.
static inline void expect_under(const char *name, const char *parent, long count)
{
	printf("expect\t%s\t%s\t%ld\n", name, parent, count);
}

// `name` is called `count` times in all.
static inline void expect_calls(const char *name, long count)
{
	expect_under(name, "*", count);
}

// The same, unless rearview says that it cannot patch the function.
static inline void expect_calls_or_refusal(const char *name, long count)
{
	expect_under(name, "?", count);
}

// The same, unless rearview warns that calls are missing.
static inline void expect_calls_or_warning(const char *name, long count)
{
	expect_under(name, "!", count);
}

static TRACED long leaf(long value) __asm__("leaf"); // Unmangled in C++ too.

static long leaf(long value)
{
	EFFECT();
	return value * 3 + 1;
}

// Shows the stack as the trace has it at this point, by where the calls of leaf() land.
#define LEAVES(count)                           \
	for (long i_ = 0; i_ < (count); i_++) { \
		leaf(i_);                       \
		EFFECT();                       \
	}

struct scenario {
	const char *name;
	void (*run)(void);
	struct scenario *next;
};

static struct scenario *scenarios;

#define SCENARIO(name)                                                   \
	static TRACED void name(void);                                   \
	static __attribute__((constructor)) void add_##name(void)        \
	{                                                                \
		static struct scenario scenario = { #name, name, NULL }; \
		scenario.next = scenarios;                               \
		scenarios = &scenario;                                   \
	}                                                                \
	static void name(void)

int main(int argc, char **argv)
{
	setvbuf(stdout, NULL, _IOLBF, 0);
	for (const struct scenario *scenario = scenarios; scenario; scenario = scenario->next) {
		if (argc > 1 && strcmp(scenario->name, argv[1]) == 0) {
			scenario->run();
			puts("done");
			return 0;
		}
	}
	return 98;
}
