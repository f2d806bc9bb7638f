// C++ and Rust symbols as people write them. Thread-safe.
#pragma once

// Rust without hashes, C++ with parameters. NULL if the symbol is not mangled. Free with g_free().
char *demangle(const char *symbol);

// A demangled name without parameters, generic arguments, tags and clone marks: `a::B::c`.
char *demangled_path(const char *name);
