// For test programs whose calls must reach the machine code as they are written.
#pragma once

// A function that stays one, with its own name and all its calls.
#ifdef __clang__
#define TRACED __attribute__((noinline, used))
#else
#define TRACED __attribute__((noipa))
#endif

// After a call, keeps it from becoming a tail call. In a function, keeps calls of it from going.
#define EFFECT() __asm__ volatile("" ::: "memory")
