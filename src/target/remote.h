// System calls made by a traced thread on rearview's behalf.
//
// The thread runs a stub placed in unused bytes at the end of an executable page. Its registers
// wait on its stack, and the stub goes on to restore them, so if the tracer dies at any step the
// thread finds its own way back. While the tracer lives, the stub never gets that far.
#pragma once

#include "target/target.h"

typedef struct remote remote_t;

// Whether remote_begin() can use the thread now.
bool remote_is_possible(const struct target_thread *thread);

// The thread must be halted. Until remote_end() its registers, but for GS, are not its own.
struct remote *remote_begin(struct target_thread *thread, GError **error);
// Leaves the thread halted, as it was or at the start of a signal handler.
void remote_end(struct remote *remote);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(remote_t, remote_end)

// These fail with ERROR_UNSUPPORTED if the process lacks a resource or a right for the call, and
// without trying if a seccomp filter would object.

// Private read-only executable memory at exactly `address`, which must be free.
bool remote_map_code(struct remote *remote, uint64_t address, uint64_t size, GError **error);
// Maps the start of a new memory file, left out of core dumps, and gives rearview its only
// descriptor. The file is empty, and can only grow. Other threads must be held: a descriptor is in
// use meanwhile.
bool remote_map_file(struct remote *remote, const char *name, uint64_t size, uint64_t *address,
		     int *fd, GError **error);
// Maps `size` bytes of a shared file again, from the page that is mapped at `page`.
bool remote_map_again(struct remote *remote, uint64_t page, uint64_t size, uint64_t *address,
		      GError **error);
bool remote_unmap(struct remote *remote, uint64_t address, uint64_t size, GError **error);

// For a thread halted after its exec, and about to be detached: makes it run the same exec again.
bool remote_exec_again(struct target_thread *thread, GError **error);
