// C++ exceptions, whose unwinder reads every return address.
#include <exception>
#include <pthread.h>
#include <stdexcept>

#include "scenario.h"

extern "C" {
TRACED void release(int depth)
{
	printf("released %d\n", depth);
	EFFECT();
}

struct Guard {
	int depth;
	__attribute__((always_inline)) ~Guard()
	{
		release(depth);
	}
};

TRACED int throw_from(int depth)
{
	Guard guard{ depth };
	if (depth == 1)
		throw std::runtime_error("planned");
	return depth < 1 ? 0 : throw_from(depth - 1) + 1;
}

TRACED void catcher(void)
{
	try {
		throw_from(3);
	} catch (const std::exception &error) {
		puts(error.what());
		LEAVES(1);
	}
}

TRACED void rethrower(void)
{
	try {
		throw_from(1);
	} catch (...) {
		LEAVES(1);
		throw;
	}
}

TRACED int throwing_comparison(const void *, const void *)
{
	throw 7;
}

TRACED void *exiting_thread(void *)
{
	Guard guard{ 0 };
	pthread_exit(nullptr);
}

SCENARIO(throws_and_catches)
{
	for (int i = 0; i < 5; i++)
		catcher();
	expect_under("catcher", "throws_and_catches", 5);
	expect_under("throw_from", "catcher", 5);
	expect_under("throw_from", "throw_from", 10);
	expect_under("release", "throw_from", 15);
	expect_under("leaf", "catcher", 5);
}

SCENARIO(rethrows)
{
	std::exception_ptr kept;
	try {
		rethrower();
	} catch (...) {
		kept = std::current_exception();
	}
	try {
		std::rethrow_exception(kept);
	} catch (const std::runtime_error &) {
		LEAVES(2);
	}
	expect_under("leaf", "rethrower", 1);
	expect_under("leaf", "rethrows", 2);
}

SCENARIO(throws_through_the_c_library)
{
	try {
		char values[2] = {};
		qsort(values, 2, 1, throwing_comparison);
	} catch (int value) {
		LEAVES(value);
	}
	expect_under("leaf", "throws_through_the_c_library", 7);
}

SCENARIO(thread_exit_runs_destructors)
{
	pthread_t thread;
	CHECK(pthread_create(&thread, nullptr, exiting_thread, nullptr) == 0);
	pthread_join(thread, nullptr);
	expect_under("release", "exiting_thread", 1);
}

SCENARIO(nobody_catches)
{
	expect_under("throw_from", "nobody_catches", 1);
	expect_under("throw_from", "throw_from", 1);
	throw_from(2);
	EFFECT();
}
}
