// What optimising compilers make of ordinary C.
#include <alloca.h>
#include <errno.h>
#include <immintrin.h>
#include <stdarg.h>

#include "scenario.h"

static TRACED long identity(long value)
{
	EFFECT();
	return value;
}

static TRACED void nothing(void)
{
	SMALLEST_BODY();
}

static TRACED long opens_with_branch(long value)
{
	if (value & 1)
		return 0;
	return leaf(value) + identity(value);
}

SCENARIO(plain)
{
	long sum = 0;
	for (long i = 0; i < 10; i++) {
		sum += opens_with_branch(i);
		nothing();
	}
	printf("%ld\n", sum);
	expect_under("plain", "main", 1);
	expect_under("opens_with_branch", "plain", 10);
	expect_under("nothing", "plain", 10);
	expect_under("leaf", "opens_with_branch", 5);
	expect_under("identity", "opens_with_branch", 5);
}

static TRACED void count_down(volatile int *counter)
{
	while (--*counter > 0)
		;
}

SCENARIO(loop_at_the_first_byte)
{
	for (int i = 0; i < 10; i++) {
		volatile int counter = 3;
		count_down(&counter);
		printf("%d\n", counter);
	}
	expect_under("count_down", "loop_at_the_first_byte", 10);
}

// Not TRACED, so that the compiler knows which registers it leaves alone.
__attribute__((noinline)) long frugal(long value)
{
	EFFECT();
	return value + 1;
}

static TRACED long many_live(long a, long b, long c, long d, long e, long f)
{
	long g = a * b, h = b * c, i = c * d, j = d * e, k = e * f, l = f * a;
	for (int round = 0; round < 20; round++) {
		a = frugal(a) ^ l;
		b += a ^ g, c += b ^ h, d += c ^ i, e += d ^ j, f += e ^ k;
		g ^= f, h ^= e, i ^= d, j ^= c, k ^= b, l ^= a;
	}
	return a + b + c + d + e + f + g + h + i + j + k + l;
}

SCENARIO(scratch_registers_live_across_calls)
{
	printf("%ld\n", many_live(identity(1), 2, 3, 4, 5, 6));
	expect_under("frugal", "many_live", 20);
}

static TRACED __attribute__((target("avx2"))) __m256d scale(__m256d a, __m256d b)
{
	EFFECT();
	return a * b + b;
}

static TRACED __attribute__((target("avx2"))) void sum_vectors(void)
{
	__m256d sum = { 1, 2, 3, 4 };
	for (int i = 0; i < 20000; i++)
		sum = scale(sum, (__m256d){ 0.5, 0.25, 0.75, 0.125 });
	printf("%a %a %a %a\n", sum[0], sum[1], sum[2], sum[3]);
	expect_under("scale", "sum_vectors", 20000);
}

SCENARIO(wide_vector_arguments)
{
	if (__builtin_cpu_supports("avx2"))
		sum_vectors();
	LEAVES(1);
	expect_calls("leaf", 1);
}

struct pair {
	long first, second;
};

static TRACED struct pair swapped(long first, long second)
{
	EFFECT();
	return (struct pair){ second, first };
}

static TRACED long double third(long double value)
{
	EFFECT();
	return value / 3;
}

static TRACED double sum_of(int count, ...)
{
	va_list values;
	va_start(values, count);
	double sum = 0;
	while (count--)
		sum += va_arg(values, double);
	va_end(values);
	return sum;
}

SCENARIO(arguments_and_results)
{
	errno = ENOTTY;
	struct pair pair = swapped(1L << 40, -7);
	printf("%d %ld %ld\n", errno, pair.first, pair.second);
	printf("%La %a\n", third(10), sum_of(3, 1.5, 2.25, 4.125));
	expect_under("swapped", "arguments_and_results", 1);
	expect_under("third", "arguments_and_results", 1);
	expect_under("sum_of", "arguments_and_results", 1);
}

static TRACED long dispatch(long operation, long value)
{
	switch (operation) {
	case 0:
		return value + 7;
	case 1:
		return value * 5;
	case 2:
		return value;
	case 3:
		return leaf(value) + 1;
	case 4:
		value ^= 9; // Falls through.
	case 5:
		return value >> 1;
	case 6:
		return -value;
	default:
		return 0;
	}
}

static TRACED long interpret(const char *code)
{
	static const void *const steps[] = { &&stop, &&add, &&twice, &&call };
	long value = 0;
	goto *steps[*code++ - '0'];
add:
	value++;
	goto *steps[*code++ - '0'];
twice:
	value *= 2;
	goto *steps[*code++ - '0'];
call:
	value = leaf(value) + 1;
	goto *steps[*code++ - '0'];
stop:
	return value;
}

SCENARIO(jump_tables)
{
	for (long i = 0; i < 16; i++)
		printf("%ld\n", dispatch(i % 8, i));
	printf("%ld %ld\n", interpret("0"), interpret("1231213330"));
	expect_under("dispatch", "jump_tables", 16);
	expect_under("interpret", "jump_tables", 2);
	expect_under("leaf", "dispatch", 2);
	expect_under("leaf", "interpret", 4);
}

static TRACED __attribute__((cold)) void complain(long value)
{
	printf("unusual: %ld\n", value);
}

static TRACED long mostly_hot(long value)
{
	if (value % 5 == 4) {
		complain(value);
		complain(-value);
		return -1;
	}
	return leaf(value) + 1;
}

SCENARIO(cold_parts)
{
	for (long i = 0; i < 10; i++)
		printf("%ld\n", mostly_hot(i));
	expect_under("mostly_hot", "cold_parts", 10);
	expect_calls("mostly_hot.cold", 0);
	expect_under("complain", "mostly_hot", 4);
	expect_under("leaf", "mostly_hot", 8);
}

static TRACED long with_large_frame(size_t size)
{
	_Alignas(64) volatile char aligned[64] = { 1 };
	volatile char *bytes = alloca(size);
	bytes[0] = 2;
	return leaf(bytes[0]) + aligned[0];
}

SCENARIO(large_and_realigned_frames)
{
	for (size_t size = 1; size <= 4 << 20; size *= 4)
		printf("%ld\n", with_large_frame(size));
	expect_under("with_large_frame", "large_and_realigned_frames", 12);
	expect_under("leaf", "with_large_frame", 12);
}

static TRACED long descend(long depth)
{
	long below = depth > 1 ? descend(depth - 1) : leaf(0);
	EFFECT();
	return below + 1;
}

SCENARIO(recursion)
{
	printf("%ld\n", descend(5000));
	expect_under("descend", "recursion", 1);
	expect_under("descend", "descend", 4999);
	expect_under("leaf", "descend", 1);
}

static TRACED long chosen_version(long value)
{
	return leaf(value) + 1;
}

TRACED long (*choose_version(void))(long)
{
	EFFECT();
	return chosen_version;
}

long versioned(long value) __attribute__((ifunc("choose_version")));

SCENARIO(ifunc)
{
	printf("%ld %ld\n", versioned(1), versioned(2));
	expect_under("chosen_version", "ifunc", 2);
	expect_under("leaf", "chosen_version", 2);
}

static TRACED void prepare(void)
{
	SMALLEST_BODY();
}

static TRACED __attribute__((constructor)) void before_main(void)
{
	prepare();
	EFFECT();
}

static TRACED void after_main(void)
{
	LEAVES(2);
}

SCENARIO(around_main_with_a_status)
{
	atexit(after_main);
	expect_calls("before_main", 1);
	expect_under("prepare", "before_main", 1);
	expect_under("leaf", "after_main", 2);
	exit(42);
}
