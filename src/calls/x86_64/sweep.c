// Decodes all of the text from front to back, the code between functions too.
#include <asm/prctl.h>
#include <sys/syscall.h>

#include "calls/x86_64/atlas.h"
#include "symbols/cfi.h"

enum {
	RAX = 0,
	RSI = 6,
	RDI = 7,
};

struct text_sweep {
	struct atlas *atlas;
	struct batch *batch;
	uint32_t piece; // NO_FUNCTION between pieces.
	uint32_t start, end;
	uint32_t facts;
	uint16_t *next_shape;
	uint32_t call, return_point; // Of the latest call.
	bool names_set_gs, reaches_arch_prctl;
	bool absolute; // Whether constants can be addresses.
	uint64_t lowest, highest; // The module's addresses.
};

static void add_edge(const struct text_sweep *sweep, GArray *edges, enum edge_kind kind, int64_t to)
{
	struct edge edge = { .to = to, .from = sweep->piece, .kind = kind };
	g_array_append_val(edges, edge);
}

static bool is_own(const struct text_sweep *sweep, int64_t offset)
{
	return sweep->piece != NO_FUNCTION && offset >= sweep->start && offset < sweep->end;
}

static void note_jump(struct text_sweep *sweep, uint32_t offset, struct instruction op)
{
	struct atlas *atlas = sweep->atlas;
	int64_t target = instruction_target(atlas->text, offset, op);
	sweep->reaches_arch_prctl |= target == atlas->arch_prctl;
	if (is_own(sweep, target)) {
		bit_set(atlas->branched, target);
	} else if (text_holds(atlas->text, target)) {
		bit_set(atlas->pinned, target);
		add_edge(sweep, sweep->batch->transfers,
			 op.kind == OP_JUMP ? EDGE_JUMP : EDGE_BRANCH, target);
	}
}

// The code after the latest call reads flags that the callee has left.
static void note_flags_returned(struct text_sweep *sweep)
{
	const struct text *text = sweep->atlas->text;
	add_edge(sweep, sweep->batch->transfers, EDGE_RETURN_FOR_FLAGS, sweep->return_point);
	struct instruction op = instruction_decode(text, sweep->call, sweep->end);
	int64_t target = instruction_target(text, sweep->call, op);
	if (op.kind == OP_CALL && text_holds(text, target))
		add_edge(sweep, sweep->batch->transfers, EDGE_CALL_FOR_FLAGS, target);
}

static void note_call(struct text_sweep *sweep, uint32_t offset, struct instruction op)
{
	struct atlas *atlas = sweep->atlas;
	sweep->call = offset;
	sweep->return_point = offset + op.length;
	int64_t target = instruction_target(atlas->text, offset, op);
	if (op.kind != OP_CALL || !text_holds(atlas->text, target))
		return;
	if (!bit_test(atlas->called, target)) {
		bit_set(atlas->pinned, target);
		bit_set(atlas->called, target);
	}
	sweep->reaches_arch_prctl |= target == atlas->arch_prctl;
	// As in a retpoline: its `ret` is no exit.
	if (is_own(sweep, target) && target != sweep->start)
		sweep->facts |= PIECE_ODD_STACK;
}

// `left` are the flags that still hold what the latest callee left. Returns those for the next
// instruction.
static uint8_t note_control(struct text_sweep *sweep, uint32_t offset, const struct instruction *op,
			    uint8_t left)
{
	const struct text *text = sweep->atlas->text;
	if (instruction_is_call(*op)) {
		note_call(sweep, offset, *op);
		return sweep->return_point < sweep->end ? ALL_FLAGS : 0;
	}
	if (instruction_is_direct_jump(*op))
		note_jump(sweep, offset, *op);
	if (op->kind == OP_JUMP &&
	    instruction_reads_flags(text, instruction_target(text, offset, *op), left))
		note_flags_returned(sweep);
	if (op->kind == OP_INVALID)
		sweep->facts |= PIECE_BROKEN;
	return op->kind == OP_BRANCH ? left : 0;
}

static void note_constant(struct text_sweep *sweep, uint64_t value, enum edge_kind kind)
{
	if (value >= sweep->lowest && value < sweep->highest)
		add_edge(sweep, sweep->batch->references, kind, value - sweep->atlas->text->base);
}

static void note_operands(struct text_sweep *sweep, uint32_t offset, struct instruction op)
{
	const struct text *text = sweep->atlas->text;
	if (op.traits & TRAIT_RIP_BASED) {
		int64_t target = instruction_target(text, offset, op);
		if (op.traits & TRAIT_LEA)
			add_edge(sweep, sweep->batch->references, EDGE_ADDRESS, target);
		else if (text_holds(text, target))
			add_edge(sweep, sweep->batch->references, EDGE_ACCESS, target);
	} else if (op.traits & TRAIT_RSP_BASED) {
		if (instruction_displacement(text, offset, op) < 0 && op.stack != STACK_DISPLACE)
			sweep->facts |= PIECE_RED_ZONE;
	} else if (sweep->absolute && op.traits & TRAIT_MEMORY && op.displacement_size >= 4) {
		bool access = (op.traits & (TRAIT_NO_BASE | TRAIT_LEA)) == TRAIT_NO_BASE;
		uint64_t address = instruction_displacement(text, offset, op);
		note_constant(sweep, address,
			      access && address - text->base < text->size ? EDGE_ACCESS :
									    EDGE_ADDRESS);
	}
	if (op.traits & TRAIT_GS)
		sweep->facts |= PIECE_USES_GS;
	if (op.immediate_size < 4)
		return;
	int64_t value = instruction_immediate(text, offset, op);
	if (sweep->absolute)
		note_constant(sweep, value, EDGE_ADDRESS);
	if (op.flags_written) // Not a `mov`.
		return;
	if (value == ARCH_SET_GS && (op.first_register == RDI || op.first_register == RSI))
		sweep->names_set_gs = true;
	if (value == SYS_arch_prctl && (op.first_register == RAX || op.first_register == RDI))
		sweep->reaches_arch_prctl = true;
}

// Most instructions go on to the next, and address memory by way of a register that tells nothing.
static uint16_t telling_traits(const struct text_sweep *sweep)
{
	return TRAIT_CONTROL | TRAIT_RIP_BASED | TRAIT_RSP_BASED | TRAIT_GS | TRAIT_LONG_IMMEDIATE |
	       (sweep->absolute ? TRAIT_LONG_DISPLACEMENT : 0);
}

// Returns what is `left` after it, as note_control() does.
static uint8_t note_instruction(struct text_sweep *sweep, uint32_t offset,
				const struct instruction *op, uint8_t left)
{
	if (op->flags_read & left) {
		note_flags_returned(sweep);
		left = 0;
	}
	left &= ~op->flags_written;
	if (op->traits & TRAIT_CONTROL)
		left = note_control(sweep, offset, op, left);
	if (op->traits & (TRAIT_MEMORY | TRAIT_RSP_BASED | TRAIT_GS | TRAIT_LONG_IMMEDIATE))
		note_operands(sweep, offset, *op);
	return left;
}

static void sweep_range(struct text_sweep *sweep, uint32_t piece, uint32_t start, uint32_t end)
{
	struct atlas *atlas = sweep->atlas;
	sweep->piece = piece;
	sweep->start = start;
	sweep->end = end;
	sweep->facts = 0;
	sweep->names_set_gs = false;
	sweep->reaches_arch_prctl = atlas->imports_arch_prctl;
	const struct text text = *atlas->text;
	uint16_t ignored, *shape = piece == NO_FUNCTION ? &ignored : sweep->next_shape;
	const uint16_t telling = telling_traits(sweep);
	const size_t shape_step = piece != NO_FUNCTION;
	const uint32_t sure_end = end - MIN(end, INSTRUCTION_MAX_BYTES);
	uint8_t left = 0;
	for (uint32_t offset = start; offset < end;) {
		uint32_t word = offset / 64, word_end = MIN(end, (word + 1) * 64);
		uint64_t starts = 0;
		while (offset < word_end) {
			starts |= UINT64_C(1) << offset % 64;
			uint32_t known =
				offset < sure_end ? instruction_shape(text.bytes + offset) : 0;
			const struct instruction *op = &instruction_trie.shapes[known];
			struct instruction decoded;
			if (!known) {
				decoded = instruction_decode(&text, offset, end);
				op = &decoded;
			}
			*shape = op->shape;
			shape += shape_step;
			if (left | (op->traits & telling))
				left = note_instruction(sweep, offset, op, left);
			offset += op->length;
		}
		atlas->starts[word] |= starts;
	}
	if (instruction_reads_flags(&text, end, left))
		note_flags_returned(sweep);
	if (piece != NO_FUNCTION)
		sweep->next_shape = shape;
	bit_set(atlas->starts, end);
}

// Unwinders and debuggers know a signal trampoline by these very bytes.
static bool is_signal_return(const struct text *text, const struct piece *piece)
{
	static const char *const forms[] = { "\x48\xc7\xc0\x0f\0\0\0\x0f\x05",
					     "\xb8\x0f\0\0\0\x0f\x05" };
	const uint8_t *bytes = text->bytes + piece->start;
	size_t size = MIN(piece->end - piece->start, 16);
	return memmem(bytes, size, forms[0], 9) || memmem(bytes, size, forms[1], 7);
}

static bool pushes_flags(const struct text *text, const struct piece *piece)
{
	for (uint32_t offset = piece->start; offset < piece->end;) {
		struct instruction op = instruction_decode(text, offset, piece->end);
		if (op.stack == STACK_PUSH && op.flags_read)
			return true;
		offset += op.length;
	}
	return false;
}

struct first_row {
	uint64_t address;
	uint32_t facts;
};

static bool check_first_row(const struct cfi_row *row, void *context)
{
	struct first_row *first = context;
	if (row->end <= first->address)
		return true;
	const struct cfi_rule *return_address = &row->registers[DWARF_RIP];
	if (row->cfa.kind != CFI_REGISTER || row->cfa.base != DWARF_RSP || row->cfa.offset != 8 ||
	    return_address->kind != CFI_AT_OFFSET || return_address->offset != -8)
		first->facts = PIECE_IN_FRAME;
	return false;
}

static void sweep_piece(struct text_sweep *sweep, uint32_t index)
{
	struct atlas *atlas = sweep->atlas;
	struct piece *piece = &atlas->pieces[index];
	const struct module_function *function = &atlas->functions[index];
	bit_set(atlas->pinned, piece->start);
	piece->shapes = sweep->next_shape;
	sweep_range(sweep, index, piece->start, piece->end);
	if (sweep->names_set_gs && sweep->reaches_arch_prctl)
		sweep->facts |= PIECE_USES_GS;
	if (sweep->facts & PIECE_BROKEN) // Then it may be data.
		sweep->facts &= ~PIECE_USES_GS;
	// Whoever pushes the flags wants the system's among them.
	if (instruction_needs_flags(atlas->text, piece->start) && !pushes_flags(atlas->text, piece))
		sweep->facts |= PIECE_FLAGS_IN;
	struct first_row first = { .address = function->address };
	if (function->fde)
		cfi_each_row(atlas->module, function->fde, check_first_row, &first);
	piece->facts |= sweep->facts | first.facts |
			(is_signal_return(atlas->text, piece) ? PIECE_SIGNAL_RETURN : 0);
	sweep_range(sweep, NO_FUNCTION, piece->end, piece->limit);
}

static struct text_sweep sweep_for(struct atlas *atlas, struct batch *batch)
{
	const struct module_info *info = module_info(atlas->module);
	const struct module_segment *last = &info->segments[info->segment_count - 1];
	return (struct text_sweep){ .atlas = atlas,
				    .batch = batch,
				    .absolute = !info->position_independent,
				    .lowest = info->segments[0].address,
				    .highest = last->address + last->file_size };
}

static void sweep_batch(void *context, size_t index)
{
	struct atlas *atlas = context;
	struct text_sweep sweep = sweep_for(atlas, &atlas->batches[index]);
	// Only the pages that are filled take memory.
	size_t most =
		atlas->pieces[sweep.batch->end - 1].end - atlas->pieces[sweep.batch->first].start;
	sweep.next_shape = sweep.batch->shapes = g_new(uint16_t, most + 1);
	for (uint32_t i = sweep.batch->first; i < sweep.batch->end; i++)
		sweep_piece(&sweep, i);
}

// What comes before the first function of each section.
static void sweep_section_heads(struct atlas *atlas)
{
	struct text_sweep sweep = sweep_for(atlas, &atlas->batches[0]);
	uint32_t next = 0;
	for (size_t i = 0; i < atlas->text->ranges->len; i++) {
		struct text_range range = g_array_index(atlas->text->ranges, struct text_range, i);
		while (next < atlas->piece_count &&
		       atlas->functions[next].address < atlas->text->base + range.start)
			next++;
		if (next < atlas->piece_count)
			range.end = MIN(range.end, atlas->pieces[next].start);
		sweep_range(&sweep, NO_FUNCTION, range.start, range.end);
	}
}

void sweep_text(struct atlas *atlas)
{
	uint64_t wrapper;
	atlas->arch_prctl = module_symbol_address(atlas->module, "arch_prctl", &wrapper) ?
				    (int64_t)(wrapper - atlas->text->base) :
				    -1;
	atlas->imports_arch_prctl = module_imports(atlas->module, "arch_prctl");
	sweep_section_heads(atlas);
	atlas_each_batch(atlas, sweep_batch, atlas);
}
