// One ELF file: a program, a shared library or the vDSO.
//
// Addresses are link-time addresses: add the load bias to get those of a process. Opening reads
// only the headers; the function table, debug files and DWARF each load at their first use.
// Everything returned lasts as long as the module.
//
// Every call is thread-safe.
#pragma once

#include <elf.h>

#include "symbols/maps.h"
#include "trace/trace.h"

// Where to look beyond the target's own root. It is copied, and NULL means no options.
struct module_search {
	char **debug_dirs; // NULL-terminated, or NULL.
	const char *symfs; // A folder that stands for the root of another machine, or NULL.
};

typedef struct module module_t;

// Opening a file that is already open (by device, inode, size and mtime) gives the same module,
// so pointers can be compared. Fails with ERROR_UNSUPPORTED for what is not ELF, 32-bit or of
// another CPU, and with ERROR_DAMAGED.
struct module *module_open(const char *path, const struct module_search *search, GError **error);
// The file behind a mapping, even if it is in another mount namespace, deleted or replaced.
struct module *module_open_mapping(pid_t pid, const struct mapping *mapping,
				   const struct module_search *search, GError **error);
// The main program of a process. Its argv[0] becomes an alias.
struct module *module_open_program(pid_t pid, const struct module_search *search, GError **error);
struct module *module_ref(struct module *module);
void module_unref(struct module *module);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(module_t, module_unref)

// What module_restore() needs to find the module again, in another process and after the target
// has gone. A file that no path leads to (deleted, in a container, the vDSO) is copied into
// `directory`, once.
json_t *module_save(struct module *module, const char *directory, GError **error);
// Looks in `directory`, at the path, and in the places of `search`. Refuses another build.
struct module *module_restore(const json_t *saved, const char *directory,
			      const struct module_search *search, GError **error);

struct module_segment {
	uint64_t address, memory_size;
	uint64_t offset, file_size; // Lie inside the file.
	uint32_t flags; // PF_R, PF_W and PF_X.
};

struct module_info {
	const char *path; // As the target knows it.
	const char *name; // The last part of the path.
	const char *soname; // These three are NULL if there is none.
	const char *build_id; // In lower-case hexadecimal.
	const char *interpreter;
	const char *const *needed; // NULL-terminated.
	const struct module_segment *segments; // The PT_LOAD ones, in address order.
	size_t segment_count;
	uint64_t entry;
	uint64_t dynamic; // The address of the dynamic section, or 0.
	bool position_independent;
	bool is_go;
	bool is_vdso;
	const uint8_t *image; // The whole file.
	size_t image_size;
	dev_t device;
	uint64_t inode;
	uint64_t mtime_ns;
};

const struct module_info *module_info(const struct module *module);

// Another name that the user may call it by, such as the last part of argv[0].
void module_add_alias(struct module *module, const char *alias);
// Whether the glob matches its file name, path, soname or an alias. `libc` matches `libc.so.6`.
bool module_is_named(struct module *module, const char *glob);
// The same test of one name.
bool module_name_matches(const char *glob, const char *name);

// The file's bytes at an address, with the number that follow in the same segment; or NULL.
const uint8_t *module_bytes(const struct module *module, uint64_t address, size_t *available);
// What to add to a link-time address, given an executable mapping of the file.
bool module_bias(const struct module *module, const struct mapping *mapping, uint64_t *bias);

// Whether the address is in the first instructions that run, which in the loader have neither a
// function's symbol nor unwind data.
bool module_is_start(const struct module *module, uint64_t address);

struct module_section {
	uint64_t address, size;
	const uint8_t *data; // NULL if the file holds no bytes for it.
};

bool module_section(const struct module *module, const char *name, struct module_section *section);

enum function_flag {
	FUNCTION_COLD = 1 << 0, // Named as a piece split off another function: `NAME.cold`.
	FUNCTION_PLT = 1 << 1, // In a linkage table.
	FUNCTION_IFUNC = 1 << 2, // The resolver of an indirect function.
	FUNCTION_SIGNAL_FRAME = 1 << 3, // Its unwind data calls it a signal trampoline.
	FUNCTION_UNSIZED = 1 << 4, // Nothing gave a size: it is taken to reach the next function.
	FUNCTION_INNER = 1 << 5, // Starts inside the extent of an earlier function.
};

struct module_function {
	uint64_t address;
	uint32_t size;
	uint32_t flags;
	const char *symbol; // The best of its mangled names, or NULL.
	uint64_t fde; // The address of the .eh_frame record that covers its start, or 0.
	uint64_t lsda; // The address of its exception table, or 0.
};

// One for each start address in executable segments, in address order, from the symbol tables,
// the separate debug file and .eh_frame. A function's index is stable for given files.
const struct module_function *module_functions(struct module *module, size_t *count);
// The innermost function that holds the address, or NULL.
const struct module_function *module_function_at(struct module *module, uint64_t address);
// By exact mangled name, aliases included. One scan of the names; pattern.h finds all matches.
const struct module_function *module_function_named(struct module *module, const char *symbol);
// All its mangled names, the best first.
const char *const *module_function_names(struct module *module,
					 const struct module_function *function, size_t *count);
// The address of a defined symbol of any type, such as `_r_debug`. Needs no function table.
bool module_symbol_address(struct module *module, const char *symbol, uint64_t *address);
// Whether the dynamic symbol table asks another module for the symbol.
bool module_imports(const struct module *module, const char *symbol);

// Demangled, or `MODULE+0xOFFSET`. Reads no DWARF.
const char *module_function_name(struct module *module, const struct module_function *function);
// The name and module, and the file and line where there is DWARF.
void module_describe(struct module *module, const struct module_function *function,
		     struct trace_function *description);

enum {
	MODULE_MAX_INLINED = 32
};

// The functions that an instruction belongs to: the real one, then those inlined into it, the
// innermost last. Returns how many; at least one, as an unknown address is `MODULE+0xOFFSET`.
// For a return address, pass the byte before it.
size_t module_describe_address(struct module *module, uint64_t address,
			       struct trace_function frames[static MODULE_MAX_INLINED]);
