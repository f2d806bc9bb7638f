#include "calls/x86_64/emulate.h"

#include <glib.h>
#include <stddef.h>

enum {
	FLAG_CARRY = 1 << 0,
	FLAG_PARITY = 1 << 2,
	FLAG_ADJUST = 1 << 4,
	FLAG_ZERO = 1 << 6,
	FLAG_SIGN = 1 << 7,
	FLAG_OVERFLOW = 1 << 11,
	LOW_FLAGS = FLAG_CARRY | FLAG_PARITY | FLAG_ADJUST | FLAG_ZERO | FLAG_SIGN,
	STATUS_FLAGS = LOW_FLAGS | FLAG_OVERFLOW,

	// Where rbp is taken to point into the thread's own frame.
	FRAME_BELOW = 128,
	FRAME_ABOVE = 4096,
};

// One instruction under way. The machine keeps its registers until all has gone well.
struct execution {
	const struct machine *machine;
	struct user_regs_struct regs;
	const ZydisDecodedInstruction *decoded;
	const ZydisDecodedOperand *operands;
	bool failed;
};

typedef void operation(struct execution *cpu);

bool emulate_decode(const uint8_t *bytes, size_t size, ZydisDecodedInstruction *decoded,
		    ZydisDecodedOperand operands[static ZYDIS_MAX_OPERAND_COUNT])
{
	ZydisDecoder decoder;
	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	return ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, bytes, size, decoded, operands));
}

static uint64_t mask_of(unsigned bits)
{
	return UINT64_MAX >> (64 - bits);
}

static uint64_t sign_extended(uint64_t value, unsigned bits)
{
	return (int64_t)(value << (64 - bits)) >> (64 - bits);
}

static bool is_general(ZydisRegister name)
{
	return name >= ZYDIS_REGISTER_AL && name <= ZYDIS_REGISTER_R15;
}

static unsigned long long *register_field(struct execution *cpu, ZydisRegister name)
{
	struct user_regs_struct *r = &cpu->regs;
	unsigned long long *fields[] = { &r->rax, &r->rcx, &r->rdx, &r->rbx, &r->rsp, &r->rbp,
					 &r->rsi, &r->rdi, &r->r8,  &r->r9,  &r->r10, &r->r11,
					 &r->r12, &r->r13, &r->r14, &r->r15 };
	return fields[ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name) -
		      ZYDIS_REGISTER_RAX];
}

static unsigned register_shift(ZydisRegister name)
{
	return name >= ZYDIS_REGISTER_AH && name <= ZYDIS_REGISTER_BH ? 8 : 0;
}

static uint64_t effective_address(struct execution *cpu, const ZydisDecodedOperand *operand)
{
	uint64_t address = operand->mem.disp.value;
	if (operand->mem.base == ZYDIS_REGISTER_RIP)
		address += cpu->regs.rip;
	else if (operand->mem.base)
		address += *register_field(cpu, operand->mem.base);
	if (operand->mem.index)
		address += *register_field(cpu, operand->mem.index) * operand->mem.scale;
	return address & mask_of(cpu->decoded->address_width);
}

static uint64_t linear_address(struct execution *cpu, const ZydisDecodedOperand *operand)
{
	ZydisRegister segment = operand->mem.segment;
	return effective_address(cpu, operand) + (segment == ZYDIS_REGISTER_FS ? cpu->regs.fs_base :
						  segment == ZYDIS_REGISTER_GS ? cpu->regs.gs_base :
										 0);
}

static uint64_t load(struct execution *cpu, uint64_t address, size_t size)
{
	uint64_t value = 0;
	cpu->failed |= !cpu->machine->load(cpu->machine->context, address, &value, size);
	return value;
}

static void store(struct execution *cpu, enum store_kind kind, uint64_t address, uint64_t value,
		  size_t size)
{
	cpu->failed = cpu->failed ||
		      !cpu->machine->store(cpu->machine->context, kind, address, &value, size);
}

static uint64_t get(struct execution *cpu, size_t index)
{
	const ZydisDecodedOperand *operand = &cpu->operands[index];
	if (operand->type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
		return operand->imm.value.u + (operand->imm.is_relative ? cpu->regs.rip : 0);
	if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY)
		return load(cpu, linear_address(cpu, operand), operand->size / 8);
	ZydisRegister name = operand->reg.value;
	return *register_field(cpu, name) >> register_shift(name) & mask_of(operand->size);
}

// Writes the first operand.
static void set(struct execution *cpu, uint64_t value)
{
	const ZydisDecodedOperand *operand = &cpu->operands[0];
	if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY) {
		uint64_t address = linear_address(cpu, operand);
		bool by_gs = operand->mem.segment == ZYDIS_REGISTER_GS;
		if (!by_gs && address - (cpu->regs.rsp - FRAME_BELOW) >= FRAME_BELOW + FRAME_ABOVE)
			cpu->failed = true;
		store(cpu, by_gs ? STORE_GS : STORE_STACK, address, value, operand->size / 8);
		return;
	}
	unsigned long long *field = register_field(cpu, operand->reg.value);
	unsigned shift = register_shift(operand->reg.value);
	uint64_t mask = mask_of(operand->size) << shift;
	*field = (operand->size < 32 ? *field & ~mask : 0) | (value << shift & mask);
}

static void push(struct execution *cpu, uint64_t value)
{
	cpu->regs.rsp -= 8;
	store(cpu, STORE_STACK, cpu->regs.rsp, value, 8);
}

static uint64_t pop(struct execution *cpu)
{
	cpu->regs.rsp += 8;
	return load(cpu, cpu->regs.rsp - 8, 8);
}

static bool condition_holds(const struct execution *cpu)
{
	uint64_t flags = cpu->regs.eflags;
	bool less = !(flags & FLAG_SIGN) != !(flags & FLAG_OVERFLOW);
	const bool conditions[] = { flags & FLAG_OVERFLOW,
				    flags & FLAG_CARRY,
				    flags & FLAG_ZERO,
				    flags & (FLAG_CARRY | FLAG_ZERO),
				    flags & FLAG_SIGN,
				    flags & FLAG_PARITY,
				    less,
				    less || flags & FLAG_ZERO };
	return conditions[cpu->decoded->opcode >> 1 & 7] != (cpu->decoded->opcode & 1);
}

static void set_flags(struct execution *cpu, uint64_t result, bool carry, bool overflow,
		      bool adjust)
{
	unsigned bits = cpu->operands[0].size;
	result &= mask_of(bits);
	cpu->regs.eflags = (cpu->regs.eflags & ~STATUS_FLAGS) | (carry ? FLAG_CARRY : 0) |
			   (__builtin_parity(result & 0xff) ? 0 : FLAG_PARITY) |
			   (adjust ? FLAG_ADJUST : 0) | (result ? 0 : FLAG_ZERO) |
			   (result >> (bits - 1) ? FLAG_SIGN : 0) | (overflow ? FLAG_OVERFLOW : 0);
}

static uint64_t add(struct execution *cpu, uint64_t a, uint64_t b, bool carry, bool subtract)
{
	uint64_t result = subtract ? a - b - carry : a + b + carry;
	uint64_t carries =
		subtract ? (~a & b) | (~(a ^ b) & result) : (a & b) | ((a ^ b) & ~result);
	uint64_t overflows = (subtract ? a ^ b : ~(a ^ b)) & (a ^ result);
	unsigned top = cpu->operands[0].size - 1;
	set_flags(cpu, result, carries >> top & 1, overflows >> top & 1, carries >> 3 & 1);
	return result;
}

static void do_sum(struct execution *cpu)
{
	ZydisMnemonic name = cpu->decoded->mnemonic;
	bool carry = (name == ZYDIS_MNEMONIC_ADC || name == ZYDIS_MNEMONIC_SBB) &&
		     cpu->regs.eflags & FLAG_CARRY;
	bool subtract = name != ZYDIS_MNEMONIC_ADD && name != ZYDIS_MNEMONIC_ADC;
	uint64_t result = add(cpu, get(cpu, 0), get(cpu, 1), carry, subtract);
	if (name != ZYDIS_MNEMONIC_CMP)
		set(cpu, result);
}

static void do_count(struct execution *cpu)
{
	uint64_t carry = cpu->regs.eflags & FLAG_CARRY;
	set(cpu, add(cpu, get(cpu, 0), 1, false, cpu->decoded->mnemonic == ZYDIS_MNEMONIC_DEC));
	cpu->regs.eflags = (cpu->regs.eflags & ~FLAG_CARRY) | carry;
}

static void do_logic(struct execution *cpu)
{
	ZydisMnemonic name = cpu->decoded->mnemonic;
	uint64_t a = get(cpu, 0), b = get(cpu, 1);
	uint64_t result = name == ZYDIS_MNEMONIC_OR  ? a | b :
			  name == ZYDIS_MNEMONIC_XOR ? a ^ b :
						       a & b;
	set_flags(cpu, result, false, false, false);
	if (name != ZYDIS_MNEMONIC_TEST)
		set(cpu, result);
}

static void do_shift(struct execution *cpu)
{
	unsigned bits = cpu->operands[0].size, count = get(cpu, 1) & (bits == 64 ? 63 : 31);
	uint64_t value = get(cpu, 0), result = value;
	bool top = value >> (bits - 1);
	if (count >= bits) {
		cpu->failed = true;
	} else if (count && cpu->decoded->mnemonic == ZYDIS_MNEMONIC_SHL) {
		result = value << count;
		bool carry = value >> (bits - count) & 1;
		set_flags(cpu, result, carry, carry != (result >> (bits - 1) & 1), false);
	} else if (count) {
		bool logical = cpu->decoded->mnemonic == ZYDIS_MNEMONIC_SHR;
		result = logical ? value >> count :
				   (uint64_t)((int64_t)sign_extended(value, bits) >> count);
		set_flags(cpu, result, value >> (count - 1) & 1, logical && top, false);
	}
	set(cpu, result);
}

static void do_multiply(struct execution *cpu)
{
	size_t last = cpu->decoded->operand_count_visible - 1;
	unsigned bits = cpu->operands[0].size;
	int64_t result;
	bool overflow =
		__builtin_mul_overflow((int64_t)sign_extended(get(cpu, last - 1), bits),
				       (int64_t)sign_extended(get(cpu, last), bits), &result);
	overflow |= sign_extended(result, bits) != (uint64_t)result;
	set_flags(cpu, result, overflow, overflow, false);
	set(cpu, result);
}

static void do_move(struct execution *cpu)
{
	ZydisInstructionCategory category = cpu->decoded->meta.category;
	ZydisMnemonic name = cpu->decoded->mnemonic;
	if (category == ZYDIS_CATEGORY_SETCC)
		set(cpu, condition_holds(cpu));
	else if (category == ZYDIS_CATEGORY_CMOV) {
		uint64_t source = get(cpu, 1);
		set(cpu, condition_holds(cpu) ? source : get(cpu, 0));
	} else if (name == ZYDIS_MNEMONIC_LEA)
		set(cpu, effective_address(cpu, &cpu->operands[1]));
	else if (name == ZYDIS_MNEMONIC_MOV || name == ZYDIS_MNEMONIC_MOVZX)
		set(cpu, get(cpu, 1));
	else if (name == ZYDIS_MNEMONIC_NOT)
		set(cpu, ~get(cpu, 0));
	else if (name == ZYDIS_MNEMONIC_NEG)
		set(cpu, add(cpu, 0, get(cpu, 0), false, true));
	else
		set(cpu, sign_extended(get(cpu, 1), cpu->operands[1].size));
}

static void do_stack(struct execution *cpu)
{
	if (cpu->decoded->mnemonic == ZYDIS_MNEMONIC_PUSH) {
		push(cpu, get(cpu, 0));
	} else if (cpu->decoded->mnemonic == ZYDIS_MNEMONIC_POP) {
		set(cpu, pop(cpu));
	} else {
		cpu->regs.rsp = cpu->regs.rbp;
		cpu->regs.rbp = pop(cpu);
	}
}

static void do_transfer(struct execution *cpu)
{
	ZydisMnemonic name = cpu->decoded->mnemonic;
	uint64_t target = name == ZYDIS_MNEMONIC_RET ? pop(cpu) : get(cpu, 0);
	if (name == ZYDIS_MNEMONIC_CALL)
		push(cpu, cpu->regs.rip);
	if (cpu->decoded->meta.category != ZYDIS_CATEGORY_COND_BR || condition_holds(cpu))
		cpu->regs.rip = target;
	// The processor faults at the transfer itself if its target is not canonical.
	cpu->failed |= sign_extended(cpu->regs.rip, 48) != cpu->regs.rip;
}

static void do_implicit(struct execution *cpu)
{
	struct user_regs_struct *regs = &cpu->regs;
	switch (cpu->decoded->mnemonic) {
	case ZYDIS_MNEMONIC_RDTSC:
		regs->rax = (uint32_t)cpu->machine->ticks;
		regs->rdx = cpu->machine->ticks >> 32;
		break;
	case ZYDIS_MNEMONIC_LAHF:
		regs->rax = (regs->rax & ~0xff00ULL) | ((regs->eflags & LOW_FLAGS) | 2) << 8;
		break;
	case ZYDIS_MNEMONIC_SAHF:
		regs->eflags = (regs->eflags & ~LOW_FLAGS) | (regs->rax >> 8 & LOW_FLAGS);
		break;
	case ZYDIS_MNEMONIC_CDQE:
		regs->rax = sign_extended(regs->rax, 32);
		break;
	default:
		break;
	}
}

static operation *operation_for(const ZydisDecodedInstruction *decoded)
{
	switch (decoded->mnemonic) {
	case ZYDIS_MNEMONIC_ADD:
	case ZYDIS_MNEMONIC_ADC:
	case ZYDIS_MNEMONIC_SUB:
	case ZYDIS_MNEMONIC_SBB:
	case ZYDIS_MNEMONIC_CMP:
		return do_sum;
	case ZYDIS_MNEMONIC_INC:
	case ZYDIS_MNEMONIC_DEC:
		return do_count;
	case ZYDIS_MNEMONIC_AND:
	case ZYDIS_MNEMONIC_OR:
	case ZYDIS_MNEMONIC_XOR:
	case ZYDIS_MNEMONIC_TEST:
		return do_logic;
	case ZYDIS_MNEMONIC_SHL:
	case ZYDIS_MNEMONIC_SHR:
	case ZYDIS_MNEMONIC_SAR:
		return do_shift;
	case ZYDIS_MNEMONIC_IMUL:
		return decoded->operand_count_visible > 1 ? do_multiply : NULL;
	case ZYDIS_MNEMONIC_MOV:
	case ZYDIS_MNEMONIC_MOVZX:
	case ZYDIS_MNEMONIC_MOVSX:
	case ZYDIS_MNEMONIC_MOVSXD:
	case ZYDIS_MNEMONIC_LEA:
	case ZYDIS_MNEMONIC_NOT:
	case ZYDIS_MNEMONIC_NEG:
		return do_move;
	case ZYDIS_MNEMONIC_PUSH:
	case ZYDIS_MNEMONIC_POP:
	case ZYDIS_MNEMONIC_LEAVE:
		return decoded->operand_width == 64 ? do_stack : NULL;
	case ZYDIS_MNEMONIC_JMP:
	case ZYDIS_MNEMONIC_CALL:
	case ZYDIS_MNEMONIC_RET:
		return do_transfer;
	case ZYDIS_MNEMONIC_NOP:
	case ZYDIS_MNEMONIC_PAUSE:
	case ZYDIS_MNEMONIC_SYSCALL:
	case ZYDIS_MNEMONIC_RDTSC:
	case ZYDIS_MNEMONIC_LAHF:
	case ZYDIS_MNEMONIC_SAHF:
	case ZYDIS_MNEMONIC_CDQE:
		return do_implicit;
	default:
		break;
	}
	if (decoded->meta.category == ZYDIS_CATEGORY_COND_BR)
		return do_transfer;
	return decoded->meta.category == ZYDIS_CATEGORY_SETCC ||
			       decoded->meta.category == ZYDIS_CATEGORY_CMOV ?
		       do_move :
		       NULL;
}

static bool knows_operand(const ZydisDecodedInstruction *decoded,
			  const ZydisDecodedOperand *operand)
{
	if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER)
		return is_general(operand->reg.value);
	if (operand->type != ZYDIS_OPERAND_TYPE_MEMORY)
		return true;
	if (operand->mem.base == ZYDIS_REGISTER_EIP)
		return false;
	if (!(operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) ||
	    operand->mem.segment == ZYDIS_REGISTER_GS)
		return true;
	return decoded->mnemonic == ZYDIS_MNEMONIC_MOV && operand->mem.segment == ZYDIS_REGISTER_SS;
}

bool emulate_knows(const ZydisDecodedInstruction *decoded, const ZydisDecodedOperand *operands)
{
	for (size_t i = 0; i < decoded->operand_count_visible; i++) {
		if (!knows_operand(decoded, &operands[i]))
			return false;
	}
	return operation_for(decoded);
}

bool emulate_step(struct machine *machine, const uint8_t *bytes, size_t size)
{
	ZydisDecodedInstruction decoded;
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	if (!emulate_decode(bytes, size, &decoded, operands) || !emulate_knows(&decoded, operands))
		return false;
	struct execution cpu = {
		.machine = machine, .regs = machine->regs, .decoded = &decoded, .operands = operands
	};
	cpu.regs.rip += decoded.length;
	operation_for (&decoded)(&cpu);
	if (!cpu.failed)
		machine->regs = cpu.regs;
	return !cpu.failed;
}
