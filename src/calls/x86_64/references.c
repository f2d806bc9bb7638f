// Finds the places that control reaches by way of data: pointers, jump tables and landing pads.
#include "base/cursor.h"
#include "calls/x86_64/atlas.h"
#include "symbols/landings.h"

enum {
	SLICE_BYTES = 256 << 10,
	MAX_TABLE_ENTRIES = 1 << 17,
	MAX_LABELS = 64,
};

static struct cursor cursor_at(const struct atlas *atlas, uint64_t address)
{
	size_t available = 0;
	const uint8_t *bytes = module_bytes(atlas->module, address, &available);
	return cursor_over(bytes, bytes ? available : 0, "module");
}

static bool is_instruction(const struct atlas *atlas, int64_t offset)
{
	return offset >= 0 && offset <= atlas->text->size && bit_test(atlas->starts, offset);
}

struct pointer_scan {
	struct atlas *atlas;
	const uint8_t *bytes;
	size_t size;
	uint64_t address;
	struct module_section unwind_data;
};

static void scan_slice(void *context, size_t index)
{
	const struct pointer_scan *scan = context;
	struct atlas *atlas = scan->atlas;
	uint64_t base = atlas->text->base, size = atlas->text->size;
	size_t end = MIN(scan->size, (index + 1) * SLICE_BYTES);
	for (size_t at = index * SLICE_BYTES; at + 8 <= end; at += 8) {
		uint64_t offset = (uint64_t)signed_field(scan->bytes + at, 8) - base;
		if (offset < size && bit_test(atlas->starts, offset) &&
		    scan->address + at - scan->unwind_data.address >= scan->unwind_data.size) {
			bit_set(atlas->stored, offset);
			bit_set(atlas->pinned, offset);
		}
	}
}

// Any aligned word may be a pointer. That takes in absolute jump tables, the dynamic symbols, and
// relocations of every format, whose addends are either in their records or in place. Only
// unwind data holds none, and its rules often look like an address in a small module.
static void scan_pointers(struct atlas *atlas)
{
	struct module_section unwind_data = { 0 };
	module_section(atlas->module, ".eh_frame", &unwind_data);
	const struct module_info *info = module_info(atlas->module);
	for (size_t i = 0; i < info->segment_count; i++) {
		const struct module_segment *segment = &info->segments[i];
		size_t skipped = MIN(-segment->address % 8, segment->file_size);
		struct pointer_scan scan = { atlas, info->image + segment->offset + skipped,
					     segment->file_size - skipped,
					     segment->address + skipped, unwind_data };
		size_t slices = scan.size / SLICE_BYTES + 1;
		parallel_run(slices, slices / 4, scan_slice, &scan);
	}
}

// Pins a target, and returns whether it is in the piece that the table belongs to.
static bool add_target(struct atlas *atlas, struct batch *batch, uint32_t from, int64_t target)
{
	bit_set(atlas->pinned, target);
	if (from == NO_FUNCTION)
		return false;
	if (piece_holds(&atlas->pieces[from], target)) {
		bit_set(atlas->taken, target);
		return true;
	}
	struct edge edge = { .to = target, .from = from, .kind = EDGE_TABLE };
	g_array_append_val(batch->transfers, edge);
	return false;
}

// Nothing says where a table ends, so it lasts as long as its entries lead to instructions.
// Returns whether any leads into the piece.
static bool scan_table(struct atlas *atlas, struct batch *batch, const struct edge *table,
		       int64_t origin)
{
	struct cursor c = cursor_at(atlas, atlas->text->base + table->to);
	bool found = false;
	int64_t previous = origin;
	for (size_t i = 0; i < MAX_TABLE_ENTRIES && cursor_left(&c) >= 4; i++) {
		int64_t target = origin + (int32_t)cursor_u32(&c);
		if (!is_instruction(atlas, target))
			break;
		if (target != previous && target != origin)
			found |= add_target(atlas, batch, table->from, target);
		previous = target;
	}
	return found;
}

// A table of pointers is pinned already. This finds the cold parts that it leads to.
static void scan_pointer_table(struct atlas *atlas, struct batch *batch, const struct edge *table)
{
	struct cursor c = cursor_at(atlas, atlas->text->base + table->to);
	bool own = false;
	size_t kept = batch->transfers->len;
	for (size_t i = 0; i < MAX_TABLE_ENTRIES && cursor_left(&c) >= 8; i++) {
		int64_t target = cursor_u64(&c) - atlas->text->base;
		if (!is_instruction(atlas, target) || bit_test(atlas->called, target))
			break;
		own |= add_target(atlas, batch, table->from, target);
		if (!own && i > 16)
			break;
	}
	if (!own)
		g_array_set_size(batch->transfers, kept);
}

static void note_address(struct atlas *atlas, const struct edge *edge)
{
	uint32_t index = atlas_piece_at(atlas, edge->to);
	struct piece *piece = index == NO_FUNCTION ? NULL : &atlas->pieces[index];
	if (edge->kind == EDGE_ACCESS) {
		bit_set(atlas->pinned, edge->to);
		// What is between functions may not be code at all.
		if (piece && edge->from != NO_FUNCTION &&
		    !(atlas->pieces[edge->from].facts & PIECE_BROKEN))
			piece->facts |= PIECE_READ;
		return;
	}
	// Without position independence, most such constants are mere numbers.
	bool certain = module_info(atlas->module)->position_independent || index == edge->from;
	if (!certain && !is_instruction(atlas, edge->to))
		return;
	bit_set(atlas->pinned, edge->to);
	bit_set(atlas->taken, edge->to);
	if (piece && certain && edge->from != NO_FUNCTION && edge->to != piece->start &&
	    !bit_test(atlas->stored, edge->to))
		piece->facts |= PIECE_LOOSE_LABEL;
}

// `edges` are all the references of one piece.
static void follow_group(struct atlas *atlas, struct batch *batch, const struct edge *edges,
			 size_t count)
{
	struct piece none = { 0 };
	struct piece *piece = edges->from == NO_FUNCTION ? &none : &atlas->pieces[edges->from];
	int64_t labels[MAX_LABELS];
	size_t label_count = 0;
	for (size_t i = 0; i < count; i++) {
		if (text_holds(atlas->text, edges[i].to))
			note_address(atlas, &edges[i]);
		if (edges[i].to <= piece->start || edges[i].to >= piece->end)
			continue;
		size_t known = 0;
		while (known < label_count && labels[known] != edges[i].to)
			known++;
		if (known == label_count && label_count < MAX_LABELS)
			labels[label_count++] = edges[i].to;
	}
	for (size_t i = 0; i < count; i++) {
		if (edges[i].kind != EDGE_ADDRESS)
			continue;
		if (scan_table(atlas, batch, &edges[i], edges[i].to))
			piece->facts |= PIECE_TABLE;
		scan_pointer_table(atlas, batch, &edges[i]);
		// GNU C's `&&label - &&base`.
		for (size_t k = 0; k < label_count; k++) {
			if (scan_table(atlas, batch, &edges[i], labels[k]))
				piece->facts |= PIECE_LABEL_TABLE;
		}
	}
}

static void scan_landing_pads(struct atlas *atlas, struct batch *batch, uint32_t index)
{
	g_autoptr(GArray) landings = g_array_new(false, false, sizeof(struct landing));
	if (!module_landings(atlas->module, &atlas->functions[index], landings))
		atlas->pieces[index].facts |= PIECE_ODD_STACK;
	for (size_t i = 0; i < landings->len; i++) {
		int64_t pad = g_array_index(landings, struct landing, i).pad - atlas->text->base;
		if (text_holds(atlas->text, pad))
			add_target(atlas, batch, index, pad);
	}
}

static void follow_batch(void *context, size_t index)
{
	struct atlas *atlas = context;
	struct batch *batch = &atlas->batches[index];
	const struct edge *edges = (const struct edge *)batch->references->data;
	for (size_t first = 0, end = 0; first < batch->references->len; first = end) {
		while (end < batch->references->len && edges[end].from == edges[first].from)
			end++;
		follow_group(atlas, batch, edges + first, end - first);
	}
	for (uint32_t i = batch->first; i < batch->end; i++) {
		if (atlas->functions[i].lsda)
			scan_landing_pads(atlas, batch, i);
	}
}

void references_follow(struct atlas *atlas)
{
	scan_pointers(atlas);
	atlas_each_batch(atlas, follow_batch, atlas);
}
