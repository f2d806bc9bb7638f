// The list of functions that the Go runtime keeps, and that stripping therefore leaves. It is read
// if the program is from Go 1.18 or later.
#pragma once

#include "symbols/elf_file.h"

typedef void go_function_visitor(uint64_t address, uint32_t size, const char *name, void *context);

void go_table_each(const struct elf_file *file, go_function_visitor *visit, void *context);

struct go_frame {
	uint32_t size; // How far below the return address the stack pointer is,
	bool switches_stack; // unless the function has moved it to another stack.
	bool grows_stack; // So its caller is in its prologue, and has no frame yet.
	bool injected; // A signal handler faked its call, so its caller was interrupted.
};

// The frame at an instruction. False if the table does not cover it.
bool go_table_frame(const struct elf_file *file, uint64_t address, struct go_frame *frame);
