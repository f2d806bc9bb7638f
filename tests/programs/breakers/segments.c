// A program that keeps its own data behind the GS register, as Wine does.
#include <asm/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "scenario.h"

SCENARIO(uses_the_gs_register)
{
	static long own[1024] = { 42 };
	CHECK(syscall(SYS_arch_prctl, ARCH_SET_GS, own) == 0);
	LEAVES(1000);
	long first, sum = 0;
	__asm__ volatile("mov %%gs:0, %0" : "=r"(first));
	for (int i = 0; i < 1024; i++)
		sum += own[i];
	printf("%ld %ld\n", first, sum);
	expect_calls_or_warning("leaf", 1000);
}
