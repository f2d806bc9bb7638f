// Exceptions through recursion and cleanups, few enough to be single-stepped.
#include <unistd.h>

static volatile int sink;

extern "C" __attribute__((noinline)) void note(int n)
{
	sink += n;
}

struct Guard {
	__attribute__((always_inline)) ~Guard()
	{
		note(0);
	}
};

extern "C" __attribute__((noinline)) void thrower(int n)
{
	if (n)
		throw n;
}

extern "C" __attribute__((noinline)) void guarded(int n)
{
	Guard guard;
	thrower(n);
}

// Only one of its frames catches, and that is not the innermost.
extern "C" __attribute__((noinline)) void descend(int depth)
{
	if (!depth) {
		guarded(sink + 1);
	} else if (depth == 2) {
		try {
			descend(depth - 1);
		} catch (int n) {
			note(n);
		}
	} else {
		descend(depth - 1);
	}
	note(depth);
	sink++;
}

extern "C" __attribute__((noinline)) void scenario()
{
	descend(3 + (sink & 0));
	guarded(sink & 0);
	_exit(0);
}

int main()
{
	try {
		thrower(sink + 1); // The first one binds the unwinder's symbols.
	} catch (int) {
		scenario();
	}
}
