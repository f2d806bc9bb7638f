// Calls the hand-shaped functions of shapes.S.
#include "scenario.h"

long loop_at_start(long rounds, long sum), loop_after_endbr(long rounds, long sum);
long loop_in_prologue(long rounds);
long tail_direct(long value), tail_conditional(long value);
long tail_by_register(long value), tail_by_memory(long value);
long through_carry(long bit), in_red_zone(long value), changed_registers(void);
long reads_relative(void), reads_its_table(long index);
long enters_neighbour(long value), neighbour(long value);
long three_bytes(long value), falls_through(long value), fallen_into(long value);
void one_byte(void);

SCENARIO(loops)
{
	for (long i = 1; i <= 10; i++)
		printf("%ld %ld %ld\n", loop_at_start(3, i), loop_after_endbr(3, i),
		       loop_in_prologue(i));
	expect_under("loop_at_start", "loops", 10);
	expect_under("loop_after_endbr", "loops", 10);
	expect_under("loop_in_prologue", "loops", 10);
}

// A function that is jumped to is a sibling of the one that jumps.
SCENARIO(tail_calls)
{
	for (long i = 0; i < 10; i++)
		printf("%ld %ld %ld %ld\n", tail_direct(i), tail_conditional(i),
		       tail_by_register(i), tail_by_memory(i));
	expect_under("tail_direct", "tail_calls", 11);
	expect_under("tail_conditional", "tail_calls", 10);
	expect_under("tail_by_register", "tail_calls", 10);
	expect_under("tail_by_memory", "tail_calls", 10);
	expect_under("tail_target", "tail_calls", 36);
}

SCENARIO(live_state)
{
	printf("%ld %ld\n", through_carry(0), through_carry(1));
	printf("%ld %ld\n", in_red_zone(5), in_red_zone(-5));
	printf("%ld %ld\n", changed_registers(), reads_relative());
	expect_under("flip_carry", "through_carry", 2);
	expect_under("in_red_zone", "live_state", 2);
	expect_under("tail_target", "live_state", 1);
	expect_under("touches_nothing", "changed_registers", 1);
	expect_under("reads_relative", "live_state", 1);
}

SCENARIO(shared_bodies)
{
	for (long i = 0; i < 4; i++)
		printf("%ld %ld\n", enters_neighbour(i), neighbour(i));
	LEAVES(1);
	expect_calls_or_refusal("enters_neighbour", 4);
	expect_calls_or_refusal("neighbour", 8); // A jump into its middle is a call of it too.
	expect_under("leaf", "shared_bodies", 1);
}

SCENARIO(no_room)
{
	for (long i = 0; i < 4; i++) {
		one_byte();
		printf("%ld %ld %ld\n", three_bytes(i), falls_through(i), fallen_into(i));
	}
	LEAVES(1);
	expect_calls_or_refusal("one_byte", 4);
	expect_calls_or_refusal("three_bytes", 4);
	expect_calls_or_refusal("falls_through", 4);
	expect_under("leaf", "no_room", 1);
}

SCENARIO(data_among_code)
{
	for (long i = 0; i < 8; i++)
		printf("%ld\n", reads_its_table(i));
	expect_calls_or_refusal("reads_its_table", 8);
}
