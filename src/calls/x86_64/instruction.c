#include "calls/x86_64/instruction.h"

#include <Zydis/Zydis.h>

#include "calls/x86_64/emulate.h"

enum {
	FLAG_SEARCH_STEPS = 4096,
	// Sets of the numbers in a SIB byte's fields.
	SPECIAL_BASES = 1 << 4 | 1 << 5,
	NO_INDEX = 1 << 4,
};

struct instruction_trie instruction_trie;
static uint32_t node_count = 1, shape_count = 1;
static GHashTable *shape_set; // Of pointers into the trie's shapes.
static GMutex growing;

static const struct instruction invalid = { .length = 1, .traits = TRAIT_FIXED | TRAIT_CONTROL };

static bool is_register(const ZydisDecodedOperand *operand, ZydisRegister name)
{
	return operand->type == ZYDIS_OPERAND_TYPE_REGISTER && operand->reg.value == name;
}

static bool is_preserved(const ZydisDecodedOperand *operand)
{
	return operand->type == ZYDIS_OPERAND_TYPE_REGISTER &&
	       (operand->reg.value == ZYDIS_REGISTER_RBX ||
		(operand->reg.value >= ZYDIS_REGISTER_R12 &&
		 operand->reg.value <= ZYDIS_REGISTER_R15));
}

static enum instruction_kind kind_of(const ZydisDecodedInstruction *decoded)
{
	bool direct = decoded->raw.imm[0].is_relative;
	if (decoded->meta.branch_type == ZYDIS_BRANCH_TYPE_FAR)
		return OP_INVALID;
	// Intel and AMD disagree on what a 16-bit transfer is.
	if (decoded->meta.branch_type != ZYDIS_BRANCH_TYPE_NONE &&
	    decoded->attributes & ZYDIS_ATTRIB_HAS_OPERANDSIZE && !decoded->raw.rex.W)
		return OP_INVALID;
	switch (decoded->mnemonic) {
	case ZYDIS_MNEMONIC_NOP:
		return OP_NOP;
	case ZYDIS_MNEMONIC_ENDBR64:
		return OP_ENDBR;
	case ZYDIS_MNEMONIC_SYSCALL:
	case ZYDIS_MNEMONIC_SYSENTER:
	case ZYDIS_MNEMONIC_INT:
	case ZYDIS_MNEMONIC_INT1:
		return OP_SYSCALL;
	case ZYDIS_MNEMONIC_INT3:
		return OP_BREAKPOINT;
	case ZYDIS_MNEMONIC_CALL:
		return direct ? OP_CALL : OP_CALL_INDIRECT;
	case ZYDIS_MNEMONIC_JMP:
		return direct ? OP_JUMP : OP_JUMP_INDIRECT;
	case ZYDIS_MNEMONIC_RET:
		return decoded->raw.imm[0].size ? OP_INVALID : OP_RETURN;
	case ZYDIS_MNEMONIC_IRET:
	case ZYDIS_MNEMONIC_IRETD:
	case ZYDIS_MNEMONIC_IRETQ:
		return OP_INVALID;
	case ZYDIS_MNEMONIC_UD0:
	case ZYDIS_MNEMONIC_UD1:
	case ZYDIS_MNEMONIC_UD2:
	case ZYDIS_MNEMONIC_HLT:
		return OP_HALT;
	default:
		if (decoded->attributes & ZYDIS_ATTRIB_IS_PRIVILEGED ||
		    decoded->meta.category == ZYDIS_CATEGORY_IO ||
		    decoded->meta.category == ZYDIS_CATEGORY_IOSTRINGOP)
			return OP_INVALID;
		return direct ? OP_BRANCH : OP_PLAIN;
	}
}

static enum stack_effect stack_write(const ZydisDecodedInstruction *decoded,
				     const ZydisDecodedOperand *source)
{
	bool constant = source->type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
	switch (decoded->mnemonic) {
	case ZYDIS_MNEMONIC_ADD:
		return constant ? STACK_ADD : STACK_ADJUST;
	case ZYDIS_MNEMONIC_SUB:
		return constant ? STACK_SUBTRACT : STACK_ADJUST;
	case ZYDIS_MNEMONIC_AND:
		return STACK_ADJUST;
	case ZYDIS_MNEMONIC_MOV:
		if (is_register(source, ZYDIS_REGISTER_RBP))
			return STACK_RESTORE;
		return is_preserved(source) ? STACK_RELOAD : STACK_LOAD;
	case ZYDIS_MNEMONIC_LEA:
		if (source->mem.base == ZYDIS_REGISTER_RSP)
			return source->mem.index ? STACK_ADJUST : STACK_DISPLACE;
		return source->mem.base == ZYDIS_REGISTER_RBP && !source->mem.index ?
			       STACK_RESTORE :
			       STACK_LOAD;
	default:
		return STACK_LOAD;
	}
}

static enum stack_effect stack_effect_of(const ZydisDecodedInstruction *decoded,
					 const ZydisDecodedOperand *operands)
{
	for (size_t i = 0; i < decoded->operand_count_visible; i++) {
		if (is_register(&operands[i], ZYDIS_REGISTER_RSP) &&
		    operands[i].actions & ZYDIS_OPERAND_ACTION_MASK_WRITE)
			return stack_write(decoded, &operands[1]);
	}
	if (decoded->meta.category == ZYDIS_CATEGORY_PUSH)
		return decoded->operand_width == 64 ? STACK_PUSH : STACK_ADJUST;
	if (decoded->meta.category == ZYDIS_CATEGORY_POP)
		return decoded->operand_width == 64 ? STACK_POP : STACK_ADJUST;
	if (decoded->mnemonic == ZYDIS_MNEMONIC_LEAVE)
		return STACK_LEAVE;
	if (decoded->mnemonic == ZYDIS_MNEMONIC_ENTER)
		return STACK_ADJUST;
	if (decoded->mnemonic == ZYDIS_MNEMONIC_MOV &&
	    is_register(&operands[0], ZYDIS_REGISTER_RBP) &&
	    is_register(&operands[1], ZYDIS_REGISTER_RSP))
		return STACK_SAVE;
	return STACK_SAME;
}

static uint16_t memory_traits(const ZydisDecodedOperand *operand)
{
	uint16_t traits = TRAIT_MEMORY | (operand->mem.index ? TRAIT_INDEXED : 0) |
			  (operand->mem.segment == ZYDIS_REGISTER_GS ? TRAIT_GS : 0);
	switch (operand->mem.base) {
	case ZYDIS_REGISTER_RIP:
		return traits | TRAIT_RIP_BASED;
	case ZYDIS_REGISTER_EIP:
		return traits | TRAIT_FIXED;
	case ZYDIS_REGISTER_RSP:
		return traits | TRAIT_RSP_BASED;
	case ZYDIS_REGISTER_NONE:
		return traits | TRAIT_NO_BASE;
	default:
		return traits;
	}
}

static bool is_sum(const ZydisDecodedInstruction *decoded, const ZydisDecodedOperand *operands)
{
	if (decoded->operand_width != 64 || operands[0].type != ZYDIS_OPERAND_TYPE_REGISTER)
		return false;
	if (decoded->mnemonic == ZYDIS_MNEMONIC_LEA)
		return operands[1].mem.base && operands[1].mem.index;
	return decoded->mnemonic == ZYDIS_MNEMONIC_ADD &&
	       operands[1].type == ZYDIS_OPERAND_TYPE_REGISTER;
}

static bool is_fixed(const ZydisDecodedInstruction *decoded, enum instruction_kind kind)
{
	switch (kind) {
	case OP_BRANCH: // jrcxz, loop and xbegin have no inverse.
		return decoded->opcode < 0x70 || decoded->opcode > 0x8f;
	case OP_INVALID:
	case OP_ENDBR:
	case OP_SYSCALL:
	case OP_BREAKPOINT:
	case OP_HALT:
		return true;
	default:
		return false;
	}
}

static uint16_t traits_of(const ZydisDecodedInstruction *decoded,
			  const ZydisDecodedOperand *operands, enum instruction_kind kind)
{
	uint16_t traits = is_fixed(decoded, kind) ? TRAIT_FIXED : 0;
	for (size_t i = 0; i < decoded->operand_count_visible && kind != OP_NOP; i++) {
		if (operands[i].type == ZYDIS_OPERAND_TYPE_MEMORY)
			traits |= memory_traits(&operands[i]);
	}
	if ((kind == OP_CALL_INDIRECT || kind == OP_JUMP_INDIRECT) &&
	    is_register(&operands[0], ZYDIS_REGISTER_RSP))
		traits |= TRAIT_RSP_BASED;
	if (decoded->attributes & ZYDIS_ATTRIB_HAS_LOCK)
		traits |= TRAIT_LOCKED;
	if (is_sum(decoded, operands))
		traits |= TRAIT_SUM;
	if (kind == OP_PLAIN && !emulate_knows(decoded, operands))
		traits |= TRAIT_HARD;
	switch (decoded->mnemonic) {
	case ZYDIS_MNEMONIC_LEA:
		return traits | TRAIT_LEA;
	case ZYDIS_MNEMONIC_WRGSBASE:
		return traits | TRAIT_GS;
	case ZYDIS_MNEMONIC_CMP:
	case ZYDIS_MNEMONIC_TEST:
	case ZYDIS_MNEMONIC_BT:
	case ZYDIS_MNEMONIC_STC:
	case ZYDIS_MNEMONIC_CLC:
	case ZYDIS_MNEMONIC_CMC:
		return traits | TRAIT_ONLY_FLAGS;
	default:
		return traits;
	}
}

static uint8_t status_flags(ZydisAccessedFlagsMask mask)
{
	static const ZydisAccessedFlagsMask flags[] = { ZYDIS_CPUFLAG_CF, ZYDIS_CPUFLAG_PF,
							ZYDIS_CPUFLAG_AF, ZYDIS_CPUFLAG_ZF,
							ZYDIS_CPUFLAG_SF, ZYDIS_CPUFLAG_OF };
	uint8_t bits = 0;
	for (size_t i = 0; i < G_N_ELEMENTS(flags); i++)
		bits |= mask & flags[i] ? 1 << i : 0;
	return bits;
}

static uint8_t first_register(const ZydisDecodedInstruction *decoded,
			      const ZydisDecodedOperand *operands)
{
	if (!decoded->operand_count_visible || operands[0].type != ZYDIS_OPERAND_TYPE_REGISTER)
		return NO_REGISTER;
	ZydisRegister whole =
		ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, operands[0].reg.value);
	return whole >= ZYDIS_REGISTER_RAX && whole <= ZYDIS_REGISTER_R15 ?
		       whole - ZYDIS_REGISTER_RAX :
		       NO_REGISTER;
}

static struct instruction describe(const ZydisDecodedInstruction *decoded,
				   const ZydisDecodedOperand *operands)
{
	enum instruction_kind kind = kind_of(decoded);
	if (kind == OP_INVALID)
		return invalid;
	struct instruction op = { .length = decoded->length,
				  .kind = kind,
				  .stack = stack_effect_of(decoded, operands),
				  .first_register = first_register(decoded, operands),
				  .traits = traits_of(decoded, operands, kind) };
	if (decoded->raw.imm[0].is_relative) {
		op.displacement_at = decoded->raw.imm[0].offset;
		op.displacement_size = decoded->raw.imm[0].size / 8;
	} else {
		op.displacement_at = decoded->raw.disp.offset;
		op.displacement_size = decoded->raw.disp.size / 8;
		op.immediate_at = decoded->raw.imm[0].offset;
		op.immediate_size = decoded->raw.imm[0].size / 8;
	}
	op.traits |=
		(op.immediate_size >= 4 ? TRAIT_LONG_IMMEDIATE : 0) |
		(op.traits & TRAIT_MEMORY && op.displacement_size >= 4 ? TRAIT_LONG_DISPLACEMENT :
									 0) |
		(kind >= OP_CALL ? TRAIT_CONTROL : 0);
	const ZydisAccessedFlags *flags = decoded->cpu_flags;
	if (flags && kind != OP_SYSCALL && kind != OP_BREAKPOINT) {
		// A repeated comparison tests only what it has just set.
		if (decoded->meta.category != ZYDIS_CATEGORY_STRINGOP)
			op.flags_read = status_flags(flags->tested);
		op.flags_written = status_flags(flags->modified | flags->set_0 | flags->set_1 |
						flags->undefined);
	}
	return op;
}

static unsigned hash_shape(const void *shape)
{
	uint64_t words[2] = { 0 };
	memcpy(words, shape, offsetof(struct instruction, shape));
	return (words[0] + words[1] * 31) * UINT64_C(0x9e3779b97f4a7c15) >> 32;
}

static int shapes_equal(const void *a, const void *b)
{
	return memcmp(a, b, offsetof(struct instruction, shape)) == 0;
}

// Sharing shapes keeps them in the processor's cache.
static uint16_t leaf_for(struct instruction op)
{
	if (!shape_set)
		shape_set = g_hash_table_new(hash_shape, shapes_equal);
	struct instruction *shape = g_hash_table_lookup(shape_set, &op);
	if (!shape) {
		op.shape = shape_count++;
		shape = &instruction_trie.shapes[op.shape];
		*shape = op;
		g_hash_table_add(shape_set, shape);
	}
	return TRIE_LEAF | shape->shape;
}

// Of the registers that a SIB byte names, only these make a difference to a shape: no index, and a
// base that is the stack pointer, the frame pointer or none.
static void remember_sib_class(_Atomic uint16_t *node, uint8_t sib, uint16_t leaf)
{
	unsigned bases = 1 << (sib & 7), indexes = 1 << (sib >> 3 & 7);
	bases = bases & SPECIAL_BASES ? bases : UINT8_MAX ^ SPECIAL_BASES;
	indexes = indexes & NO_INDEX ? indexes : UINT8_MAX ^ NO_INDEX;
	for (unsigned high = 0; high < 32; high++) // The scale and the index.
		for (unsigned left = indexes >> high % 8 & 1 ? bases : 0; left; left &= left - 1)
			atomic_store_explicit(&node[high * 8 + __builtin_ctz(left)], leaf,
					      memory_order_release);
}

// If the key ends in a SIB byte, that may stand for its whole class.
static void remember(const uint8_t *key, size_t length, bool for_class, struct instruction op)
{
	g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&growing);
	if (shape_count == TRIE_LEAF || node_count + length > TRIE_LEAF)
		return;
	_Atomic uint16_t *edge = &instruction_trie.nodes[0][key[0]];
	for (size_t i = 1; i < length; i++) {
		if (*edge & TRIE_LEAF)
			return;
		if (!*edge)
			*edge = node_count++;
		edge = &instruction_trie.nodes[*edge][key[i]];
	}
	if (for_class)
		remember_sib_class(edge - key[length - 1], key[length - 1], leaf_for(op));
	else
		*edge = leaf_for(op);
}

struct instruction instruction_learn(const uint8_t *bytes, size_t size)
{
	ZydisDecodedInstruction decoded;
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	if (!emulate_decode(bytes, size, &decoded, operands))
		return invalid;
	struct instruction op = describe(&decoded, operands);
	// 3DNow! has its opcode last, so its first bytes do not say what it is.
	if (op.kind != OP_INVALID && decoded.encoding != ZYDIS_INSTRUCTION_ENCODING_3DNOW) {
		size_t numbers =
			decoded.raw.disp.size + decoded.raw.imm[0].size + decoded.raw.imm[1].size;
		size_t length = decoded.length - numbers / 8;
		// A gather, which only the newer encodings have, is invalid with some indexes.
		bool for_class = decoded.encoding == ZYDIS_INSTRUCTION_ENCODING_LEGACY &&
				 decoded.attributes & ZYDIS_ATTRIB_HAS_SIB &&
				 decoded.raw.sib.offset == length - 1;
		remember(bytes, length, for_class, op);
	}
	return op;
}

uint32_t instruction_after_endbr(const struct text *text, uint32_t offset)
{
	struct instruction op = instruction_decode(text, offset, text->size);
	return op.kind == OP_ENDBR ? offset + op.length : offset;
}

bool instruction_reads_flags(const struct text *text, int64_t offset, uint8_t unset)
{
	for (int step = 0; step < FLAG_SEARCH_STEPS; step++) {
		if (!unset || !text_holds(text, offset))
			return false;
		struct instruction op = instruction_decode(text, offset, text->size);
		if (op.flags_read & unset)
			return true;
		unset &= ~op.flags_written;
		if (op.kind == OP_JUMP)
			offset = instruction_target(text, offset, op);
		else if (op.kind == OP_INVALID || instruction_is_call(op) ||
			 instruction_ends_flow(op))
			return false;
		else
			offset += op.length;
	}
	return true;
}
