// Measures real probes, on a function of this process that has nothing else in it.
#include <asm/prctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "calls/image.h"
#include "calls/ring.h"
#include "calls/x86_64/probe.h"

enum {
	PAGE_BYTES = 4096,
	BARE_AT = 1024,
	CALLS = 500,
	ROUNDS = 6,
	OPCODE_RETURN = 0xc3,
};

// The jumps stand for those into, out of and again into a trampoline.
static void write_functions(uint8_t *page)
{
	struct code code = { .bytes = page, .address = (uintptr_t)page };
	struct probe_spec probe = { .to_ring = true };
	code_transfer(&code, OPCODE_JUMP, code.address + 64);
	code_transfer(&code, OPCODE_JUMP, code.address + 256);
	code.size = 64;
	probe_emit(&code, &probe);
	code_transfer(&code, OPCODE_JUMP, code.address + 5);
	code.size = 256;
	probe_emit(&code, &probe);
	code_byte(&code, OPCODE_RETURN);
	page[BARE_AT] = OPCODE_RETURN;
}

static double best_ns(void (*function)(void))
{
	uint64_t best = UINT64_MAX;
	for (int round = 0; round < ROUNDS; round++) {
		uint64_t start = clock_now_ns();
		for (int i = 0; i < CALLS; i++)
			function();
		uint64_t took = clock_now_ns() - start;
		best = MIN(best, took);
	}
	return (double)best / CALLS;
}

// 0 if this process may not run code of its own making.
static double measure_probes(void)
{
	size_t size = PAGE_BYTES + RING_HEADER_BYTES + PAGE_BYTES;
	uint8_t *page =
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (page == MAP_FAILED)
		return 0;
	write_functions(page);
	struct ring_header *ring = (struct ring_header *)(page + PAGE_BYTES);
	ring->mask = PAGE_BYTES - 1;
	double cost = 0;
	unsigned long base;
	if (mprotect(page, PAGE_BYTES, PROT_READ | PROT_EXEC) == 0 &&
	    syscall(SYS_arch_prctl, ARCH_GET_GS, &base) == 0 &&
	    syscall(SYS_arch_prctl, ARCH_SET_GS, ring) == 0) {
		cost = best_ns((void (*)(void))page) - best_ns((void (*)(void))(page + BARE_AT));
		syscall(SYS_arch_prctl, ARCH_SET_GS, base);
	}
	munmap(page, size);
	return cost;
}

static void read_clock_twice(void)
{
	G_GNUC_UNUSED volatile uint64_t ticks = clock_ticks() + clock_ticks();
}

double image_call_cost_ns(void)
{
	double cost = measure_probes();
	return cost > 0 ? cost : best_ns(read_clock_twice);
}
