// Facts of the x86-64 calling convention that several parts need.
#pragma once

enum {
	RED_ZONE_BYTES = 128 // Below the stack pointer, which a function may use as it is.
};
