/* Marks by which a program talks to rearview. Copy this file into a project: there is no library.
 * It works in C and C++, with any optimisation, and in stripped programs. MIT licence.
 *
 *   rearview_snapshot(value);  With `--trigger .`, takes a snapshot. The trace shows `value`.
 *   rearview_begin(id);        With `--trigger '.>2ms'`, a snapshot is taken when more than
 *   rearview_end(id);          2 ms pass between the two for one id, on any threads.
 *
 * Each is a call of a function that returns at once, and is safe in a signal handler. On other
 * systems than x86-64 Linux, or with REARVIEW_DISABLE defined, they compile to nothing.
 */
#ifndef REARVIEW_H
#define REARVIEW_H

#include <stdint.h>

#if defined(__x86_64__) && defined(__linux__) && defined(__GNUC__) && !defined(REARVIEW_DISABLE)

/* Written in assembly, so that no optimiser can drop, merge or clone them, and in bytes, so that
 * either syntax will do: endbr64, a no-op that holds "RVW" and a letter, by which rearview knows
 * the function when it has no name, and ret. The linker keeps one copy.
 */
#define REARVIEW_DEFINE_(name, letter)                                                            \
	__asm__(".ifndef " #name "\n"                                                             \
		".pushsection .text." #name ",\"axG\",@progbits," #name ",comdat\n"               \
		".weak " #name "\n"                                                               \
		".hidden " #name "\n"                                                             \
		".type " #name ",@function\n"                                                     \
		".p2align 4\n" #name ":\n"                                                        \
		".cfi_startproc\n"                                                                \
		".byte 0xf3,0x0f,0x1e,0xfa,0x0f,0x1f,0x84,0x00,0x52,0x56,0x57," #letter ",0xc3\n" \
		".cfi_endproc\n"                                                                  \
		".size " #name ",13\n"                                                            \
		".byte 0xcc,0xcc,0xcc\n"                                                          \
		".popsection\n"                                                                   \
		".endif\n")

REARVIEW_DEFINE_(rearview_snapshot, 0x73);
REARVIEW_DEFINE_(rearview_begin, 0x62);
REARVIEW_DEFINE_(rearview_end, 0x65);
#undef REARVIEW_DEFINE_

#ifdef __cplusplus
extern "C" {
#endif

__attribute__((visibility("hidden"), nothrow)) void rearview_snapshot(uint64_t value);
__attribute__((visibility("hidden"), nothrow)) void rearview_begin(uint64_t id);
__attribute__((visibility("hidden"), nothrow)) void rearview_end(uint64_t id);

#ifdef __cplusplus
}
#endif

#else

#define rearview_snapshot(value) ((void)(value))
#define rearview_begin(id) ((void)(id))
#define rearview_end(id) ((void)(id))

#endif
#endif
