// Machine code that a patcher can get wrong. shapes.c calls it.
	.macro function name, alignment=4
	.p2align \alignment
	.globl \name
	.type \name, @function
\name:	.cfi_startproc
	.endm

	.macro end name
	.cfi_endproc
	.size \name, . - \name
	.endm

	.text
function loop_at_start
1:	add $3, %rsi
	dec %rdi
	jnz 1b
	mov %rsi, %rax
	ret
end loop_at_start

function loop_after_endbr
	endbr64
	mov %esi, %eax
	nop
1:	add $3, %eax
	dec %edi
	jnz 1b
	ret
end loop_after_endbr

function loop_in_prologue
	xor %eax, %eax
1:	add %edi, %eax
	dec %edi
	jnz 1b
	ret
end loop_in_prologue

function tail_target
	lea 100(%rdi), %rax
	ret
end tail_target

function tail_direct
	jmp tail_target
end tail_direct

// Both branches read the flags of one comparison.
function tail_conditional
	cmp $5, %rdi
	jl tail_target
	je tail_direct
	mov $-1, %rax
	ret
end tail_conditional

function tail_by_register
	lea tail_target(%rip), %rax
	jmp *%rax
end tail_by_register

function tail_by_memory
	jmp *tail_pointer(%rip)
end tail_by_memory

// Returns its answer in the carry flag, and takes one in it too.
function flip_carry
	lea 1(%rdi), %rdi
	lea -1(%rdi), %rdi
	cmc
	ret
end flip_carry

function through_carry
	xor %eax, %eax
	bt $0, %edi
	call flip_carry
	setc %al
	ret
end through_carry

// Keeps values below the stack pointer, past a branch that may leave.
function in_red_zone
	mov %rdi, -8(%rsp)
	mov %rdi, -16(%rsp)
	mov %rdi, -128(%rsp)
	test %rdi, %rdi
	js tail_target
	lea 1f(%rip), %rax
	jmp *%rax
1:	mov -8(%rsp), %rax
	add -16(%rsp), %rax
	add -128(%rsp), %rax
	ret
end in_red_zone

function touches_nothing
	nopl 0(%rax, %rax, 1)
	nop
	ret
end touches_nothing

// Counts the scratch registers that a call has changed.
function changed_registers
	.irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
	movabs $0x1122334455667788, %\register
	.endr
	push %rax
	.cfi_adjust_cfa_offset 8
	push $0
	.cfi_adjust_cfa_offset 8
	call touches_nothing
	.irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
	cmp 8(%rsp), %\register
	je 1f
	incq (%rsp)
1:
	.endr
	pop %rax
	.cfi_adjust_cfa_offset -8
	pop %rdx
	.cfi_adjust_cfa_offset -8
	ret
end changed_registers

function reads_relative
	mov constant(%rip), %eax
	cmpl $7, constant(%rip)
	sete %dl
	add %dl, %al
	add constant(%rip), %eax
	ret
end reads_relative

// As glibc's mempcpy does with memcpy.
function enters_neighbour
	lea 1(%rdi), %rax
	jmp .Linside
end enters_neighbour

function neighbour
	mov %rdi, %rax
.Linside:
	add $10, %rax
	add $10, %rax
	ret
end neighbour

// No padding lies between these.
function one_byte
	ret
end one_byte

function three_bytes, 0
	mov %edi, %eax
	ret
end three_bytes

function falls_through, 0
	inc %edi
end falls_through

function fallen_into, 0
	lea (%rdi, %rdi), %eax
	add $1, %eax
	ret
end fallen_into

// What looks like padding and returns after this function is a table that it reads.
function reads_its_table
	lea 1f(%rip), %rax
	movzbl (%rax, %rdi), %eax
	test %eax, %eax
	jz 2f
	inc %eax
2:	ret
1:	.byte 0x90, 0x90, 0x90, 0x90, 0xcc, 0xcc, 0xc3, 0xc3
end reads_its_table

	.data
tail_pointer:
	.quad tail_target
constant:
	.long 7

	.section .note.GNU-stack, "", @progbits
