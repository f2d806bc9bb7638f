// libdw can do this too, but only for one thread at a time, and with an allocation for each row.
#include "symbols/cfi.h"

#include <dwarf.h>

#include "symbols/frame_table.h"

enum {
	MOST_REMEMBERED = 8
};

struct remembered_state {
	struct cfi_row row;
	int64_t cfa_offset;
};

struct rule_machine {
	const struct frame_table *table;
	const struct frame_common *common;
	struct cfi_row row;
	struct cfi_row initial;
	// Hand-written code goes back from an expression to a register, and counts on the offset
	// that it gave last.
	int64_t cfa_offset;
	struct remembered_state remembered[MOST_REMEMBERED];
	size_t depth;
	uint64_t location;
};

static void set_rule(struct rule_machine *machine, uint64_t number, struct cfi_rule rule)
{
	if (number < DWARF_REGISTERS)
		machine->row.registers[number] = rule;
}

static void restore_rule(struct rule_machine *machine, uint64_t number)
{
	if (number < DWARF_REGISTERS)
		machine->row.registers[number] = machine->initial.registers[number];
}

static int64_t factored(const struct rule_machine *machine, uint64_t offset)
{
	return offset * (uint64_t)machine->common->data_factor;
}

static struct cfi_rule offset_rule(const struct rule_machine *machine, uint8_t kind,
				   uint64_t offset)
{
	return (struct cfi_rule){ .kind = kind, .offset = factored(machine, offset) };
}

static struct cfi_rule expression_rule(uint8_t kind, struct cursor *c)
{
	struct cursor expression = cursor_slice(c, cursor_uleb(c));
	return (struct cfi_rule){ .kind = kind,
				  .expression_size = MIN(expression.size, UINT32_MAX),
				  .expression = expression.data };
}

// DWARF_REGISTERS stands for any that is not tracked.
static uint8_t read_register(struct cursor *c)
{
	uint64_t number = cursor_uleb(c);
	return MIN(number, DWARF_REGISTERS);
}

// The instructions whose first operand is the register that they give a rule.
static bool step_register(struct rule_machine *machine, uint8_t opcode, struct cursor *c)
{
	uint8_t number = read_register(c);
	struct cfi_rule rule;
	switch (opcode) {
	case DW_CFA_restore_extended:
		restore_rule(machine, number);
		return true;
	case DW_CFA_undefined:
		rule = (struct cfi_rule){ .kind = CFI_UNDEFINED };
		break;
	case DW_CFA_same_value:
		rule = (struct cfi_rule){ .kind = CFI_SAME };
		break;
	case DW_CFA_register:
		rule = (struct cfi_rule){ .kind = CFI_REGISTER, .base = read_register(c) };
		break;
	case DW_CFA_offset_extended:
		rule = offset_rule(machine, CFI_AT_OFFSET, cursor_uleb(c));
		break;
	case DW_CFA_offset_extended_sf:
		rule = offset_rule(machine, CFI_AT_OFFSET, cursor_sleb(c));
		break;
	case DW_CFA_GNU_negative_offset_extended:
		rule = offset_rule(machine, CFI_AT_OFFSET, -cursor_uleb(c));
		break;
	case DW_CFA_val_offset:
		rule = offset_rule(machine, CFI_IS_OFFSET, cursor_uleb(c));
		break;
	case DW_CFA_val_offset_sf:
		rule = offset_rule(machine, CFI_IS_OFFSET, cursor_sleb(c));
		break;
	case DW_CFA_expression:
		rule = expression_rule(CFI_AT_EXPRESSION, c);
		break;
	case DW_CFA_val_expression:
		rule = expression_rule(CFI_IS_EXPRESSION, c);
		break;
	default:
		return false;
	}
	set_rule(machine, number, rule);
	return true;
}

static void set_cfa_offset(struct rule_machine *machine, int64_t offset)
{
	machine->cfa_offset = offset;
	if (machine->row.cfa.kind == CFI_REGISTER)
		machine->row.cfa.offset = offset;
}

static bool step_extended(struct rule_machine *machine, uint8_t opcode, struct cursor *c)
{
	struct cfi_rule *cfa = &machine->row.cfa;
	switch (opcode) {
	case DW_CFA_nop:
		return true;
	case DW_CFA_GNU_args_size:
		cursor_uleb(c);
		return true;
	case DW_CFA_set_loc:
		machine->location =
			frame_table_pointer(machine->table, c, machine->common->pointer_encoding);
		return true;
	case DW_CFA_advance_loc1:
	case DW_CFA_advance_loc2:
	case DW_CFA_advance_loc4:
		machine->location += cursor_uint(c, 1 << (opcode - DW_CFA_advance_loc1)) *
				     machine->common->code_factor;
		return true;
	case DW_CFA_remember_state:
		if (machine->depth == MOST_REMEMBERED)
			return false;
		machine->remembered[machine->depth].row = machine->row;
		machine->remembered[machine->depth++].cfa_offset = machine->cfa_offset;
		return true;
	case DW_CFA_restore_state:
		if (!machine->depth)
			return false;
		machine->remembered[--machine->depth].row.start = machine->row.start;
		machine->row = machine->remembered[machine->depth].row;
		machine->cfa_offset = machine->remembered[machine->depth].cfa_offset;
		return true;
	case DW_CFA_def_cfa:
	case DW_CFA_def_cfa_sf:
		*cfa = (struct cfi_rule){ .kind = CFI_REGISTER, .base = read_register(c) };
		set_cfa_offset(machine, opcode == DW_CFA_def_cfa ?
						(int64_t)cursor_uleb(c) :
						factored(machine, cursor_sleb(c)));
		return true;
	case DW_CFA_def_cfa_register:
		*cfa = (struct cfi_rule){ .kind = CFI_REGISTER,
					  .base = read_register(c),
					  .offset = machine->cfa_offset };
		return true;
	case DW_CFA_def_cfa_offset:
		set_cfa_offset(machine, cursor_uleb(c));
		return true;
	case DW_CFA_def_cfa_offset_sf:
		set_cfa_offset(machine, factored(machine, cursor_sleb(c)));
		return true;
	case DW_CFA_def_cfa_expression:
		*cfa = expression_rule(CFI_IS_EXPRESSION, c);
		return true;
	default:
		return step_register(machine, opcode, c);
	}
}

static bool step(struct rule_machine *machine, struct cursor *c)
{
	uint8_t opcode = cursor_u8(c), operand = opcode & 0x3f;
	switch (opcode & 0xc0) {
	case DW_CFA_advance_loc:
		machine->location += operand * machine->common->code_factor;
		break;
	case DW_CFA_offset:
		set_rule(machine, operand, offset_rule(machine, CFI_AT_OFFSET, cursor_uleb(c)));
		break;
	case DW_CFA_restore:
		restore_rule(machine, operand);
		break;
	default:
		if (!step_extended(machine, opcode, c))
			return false;
	}
	return !c->overrun;
}

static bool run_record(const struct frame_table *table, uint64_t offset, cfi_visitor *visit,
		       void *context)
{
	struct frame_record record = { 0 };
	if (!frame_table_record(table, offset, &record))
		return false;
	struct rule_machine machine; // Not zeroed: most of it is the stack of remembered rows.
	machine.table = table;
	machine.common = &record.common;
	machine.depth = 0;
	machine.cfa_offset = 0;
	machine.location = record.start;
	machine.initial = machine.row = (struct cfi_row){
		.start = record.start,
		.signal_frame = record.common.signal_frame,
		.cfa = { .kind = CFI_REGISTER, .base = DWARF_REGISTERS },
	};
	for (struct cursor c = record.common.instructions; cursor_left(&c);)
		if (!step(&machine, &c))
			return false;
	machine.initial = machine.row;

	uint64_t end = record.start + record.size;
	while (machine.row.start < end) {
		if (!cursor_left(&record.instructions))
			machine.location = end;
		else if (!step(&machine, &record.instructions))
			return false;
		if (machine.location <= machine.row.start)
			continue;
		machine.row.end = MIN(machine.location, end);
		if (!visit(&machine.row, context))
			break;
		machine.row.start = machine.row.end;
	}
	return true;
}

bool cfi_each_row(struct module *module, uint64_t fde, cfi_visitor *visit, void *context)
{
	const struct frame_table *table = module_eh_frame(module);
	return run_record(table, fde - table->address, visit, context);
}

struct row_search {
	uint64_t address;
	struct cfi_row *row;
	bool found;
};

static bool keep_covering_row(const struct cfi_row *row, void *context)
{
	struct row_search *search = context;
	search->found = search->address < row->end;
	if (search->found)
		*search->row = *row;
	return !search->found;
}

static bool table_row_at(const struct frame_table *table, uint64_t address, struct cfi_row *row)
{
	const struct frame_entry *entry = frame_table_find(table, address);
	struct row_search search = { address, row, false };
	return entry && run_record(table, entry->offset, keep_covering_row, &search) &&
	       search.found;
}

bool cfi_row_at(struct module *module, uint64_t address, struct cfi_row *row)
{
	return table_row_at(module_eh_frame(module), address, row) ||
	       table_row_at(module_debug_frame(module), address, row);
}
