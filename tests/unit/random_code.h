// Random functions in assembly, with the shapes that make patching hard: short ones, loops to the
// first byte, tail calls of every kind, jump tables, cold parts, red zones and flags across calls.
#pragma once

#include <glib.h>
#include <stdint.h>

// The functions are f0, f1 and so on, with cold parts named fN.cold. All end, whatever their
// registers hold. Their only state is the 64 bytes at the symbol `state`, whose first word is fuel
// for loops.
char *random_code(uint32_t seed, int count);
