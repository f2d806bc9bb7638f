#include "target/stub.h"

#include <string.h>
#include <sys/syscall.h>

#include "base/abi.h"
#include "symbols/maps.h"
#include "target/stop.h"

// No instruction changes the flags.
// clang-format off
static const uint8_t code[] = {
	0x0f, 0x05, // syscall
	0x41, 0x89, 0xc0, // mov r8d, eax
	0xeb, 0x02, // jmp past the next
	0x0f, 0x05, // syscall
	0x44, 0x89, 0xc7, // mov edi, r8d
	0x6a, SYS_close, 0x58, // push SYS_close; pop rax
	0x0f, 0x05, // syscall
	0x58, 0x5f, 0x5e, 0x5a, // pop rax, rdi, rsi, rdx
	0x41, 0x5a, 0x41, 0x58, 0x41, 0x59, // pop r10, r8, r9
	0x59, 0x41, 0x5b, // pop rcx, r11
	0xc2, RED_ZONE_BYTES, 0x00, // ret RED_ZONE_BYTES
};
// clang-format on

static const uint8_t zeroes[STUB_ROOM];

bool stub_place(const struct target_process *process, uint64_t end, const uint8_t *bytes,
		size_t size, struct stub *stub)
{
	uint8_t found[STUB_ROOM];
	if (target_read(process, end - STUB_ROOM, found, STUB_ROOM) != STUB_ROOM)
		return false;
	*stub = (struct stub){ .address = end - size };
	if (memcmp(found + STUB_ROOM - size, bytes, size) == 0)
		return true;
	stub->ours = memcmp(found, zeroes, STUB_ROOM) == 0 &&
		     target_write(process, stub->address, bytes, size, NULL);
	return stub->ours;
}

void stub_locate(struct target_process *process)
{
	// The padding after the vDSO is never unmapped, and rearview patches nothing there.
	process->vdso_end = 0;
	g_autoptr(GArray) maps = maps_read(target_proc_id(process), NULL);
	for (size_t i = 0; maps && i < maps->len; i++)
		if (g_str_equal(g_array_index(maps, struct mapping, i).path, "[vdso]"))
			process->vdso_end = g_array_index(maps, struct mapping, i).end;
}

bool stub_install(const struct target_process *process, struct stub *stub, GError **error)
{
	if (process->vdso_end && stub_place(process, process->vdso_end, code, sizeof(code), stub))
		return true;
	g_autoptr(GArray) maps = maps_read(target_proc_id(process), error);
	if (!maps)
		return false;
	for (size_t i = 0; i < maps->len; i++) {
		const struct mapping *mapping = &g_array_index(maps, struct mapping, i);
		if (mapping_is_code(mapping) && !mapping->shared &&
		    stub_place(process, mapping->end, code, sizeof(code), stub))
			return true;
	}
	return fail_with(
		error, ERROR_UNSUPPORTED,
		"its code cannot be written: it is not dumpable, or the kernel forbids that "
		"(proc_mem.force_override)");
}

void stub_remove(const struct target_process *process, const struct stub *stub)
{
	if (stub->ours)
		target_write(process, stub->address, zeroes, sizeof(code), NULL);
}

bool stub_write_frame(const struct target_process *process,
		      const struct user_regs_struct *registers, uint64_t *frame, GError **error)
{
	struct user_regs_struct r = *registers;
	int64_t code_of_restart = (int64_t)r.orig_rax >= 0 ? -(int64_t)r.rax : 0;
	if (code_of_restart == ERESTARTSYS || code_of_restart == ERESTARTNOINTR ||
	    code_of_restart == ERESTARTNOHAND || code_of_restart == ERESTART_RESTARTBLOCK) {
		r.rax = code_of_restart == ERESTART_RESTARTBLOCK ? SYS_restart_syscall : r.orig_rax;
		r.rip -= 2;
	}
	uint64_t words[] = { r.rax, r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9, r.rcx, r.r11, r.rip };
	*frame = r.rsp - RED_ZONE_BYTES - sizeof(words);
	return target_write(process, *frame, words, sizeof(words), error);
}
