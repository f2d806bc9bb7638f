#include "calls/x86_64/trampoline.h"

#include "calls/ring.h"
#include "calls/x86_64/instruction.h"
#include "calls/x86_64/probe.h"

enum {
	ALIGNMENT = 16,
	GLUE_BYTES = 40, // The jump back or the making of a call, and alignment.
	GROWTH = 3, // A branch of two bytes becomes one of six.
	MODRM_OPERATION = 0x38,
	MODRM_JUMP = 4 << 3,
	MODRM_PUSH = 6 << 3,
};

struct mover {
	const struct image *image;
	const struct text *text;
	const struct window *window;
	struct code *code;
	struct marks *marks; // One of these two is NULL.
	GArray *fixups;
	const struct site *site, *sites_end; // The next one.
	uint32_t offset; // Of the instruction that is being moved.
	struct instruction op;
};

static size_t count_pieces(const struct plan *plan, uint32_t function)
{
	size_t count = 0;
	for (; function != NO_FUNCTION; function = plan->verdicts[function].next_part)
		count++;
	return count;
}

size_t trampoline_size_bound(const struct plan *plan, const struct image_options *options,
			     const struct window *window, size_t first_site)
{
	size_t size = GLUE_BYTES + GROWTH * window->length;
	bool watched = options->selection && options->selection[window->function] & IMAGE_WATCH;
	for (size_t i = first_site; i < plan->sites->len; i++) {
		const struct site *site = &g_array_index(plan->sites, struct site, i);
		if (site->offset >= window->offset + window->length)
			break;
		size_t probe = PROBE_RING_BYTES + (site->care ? PROBE_CARE_BYTES : 0) +
			       (watched || site->kind == SITE_AT_POINT ? PROBE_WATCH_BYTES : 0);
		size += site->into_middle ? 2 * probe : probe;
		if (site->kind == SITE_AT_UNSURE_EXIT)
			size += PROBE_RANGE_BYTES * count_pieces(plan, window->function);
	}
	return size;
}

static uint32_t area_offset(const struct mover *mover, uint32_t at)
{
	return mover->code->address + at - mover->image->area;
}

// Names the code from `start` to here.
static struct mark *add_mark(struct mover *mover, enum mark_kind kind, uint32_t start)
{
	if (!mover->marks)
		return NULL;
	struct mark *mark = &mover->marks->list[mover->marks->count++];
	*mark = (struct mark){ .start = area_offset(mover, start),
			       .end = area_offset(mover, mover->code->size),
			       .original = mover->offset,
			       .kind = kind };
	return mark;
}

static uint64_t target_address(const struct mover *mover)
{
	return mover->image->text_address +
	       instruction_target(mover->text, mover->offset, mover->op);
}

static void copy_instruction(const struct mover *mover)
{
	struct code *code = mover->code;
	uint32_t start = code->size;
	code_add(code, mover->text->bytes + mover->offset, mover->op.length);
	if (mover->op.traits & TRAIT_RIP_BASED)
		code_aim(code, start + mover->op.displacement_at + 4, code->size,
			 target_address(mover));
}

// Turns an indirect call or jump into another operation on the same operand, `lowered` bytes
// further down the stack.
static void copy_operand(const struct mover *mover, uint8_t operation, int32_t lowered)
{
	struct code *code = mover->code;
	const uint8_t *bytes = mover->text->bytes + mover->offset;
	const uint8_t *end = bytes + mover->op.length;
	for (; *bytes != 0xff; bytes++) {
		// `bnd` and `notrack` are for transfers only.
		if (operation == MODRM_JUMP || (*bytes != 0xf2 && *bytes != 0x3e))
			code_byte(code, *bytes);
	}
	code_byte(code, *bytes++);
	uint8_t modrm = (*bytes++ & ~MODRM_OPERATION) | operation;
	if (mover->op.traits & TRAIT_RSP_BASED) {
		code_add(code, (uint8_t[]){ (modrm & 0x3f) | 0x80, *bytes, 0, 0, 0, 0 }, 6);
		code_set_word(code, code->size,
			      instruction_displacement(mover->text, mover->offset, mover->op) +
				      lowered);
	} else if (mover->op.traits & TRAIT_RIP_BASED) {
		code_transfer(code, modrm, target_address(mover));
	} else {
		code_byte(code, modrm);
		code_add(code, bytes, end - bytes);
	}
}

static void push_jump_target(struct code *code, const void *mover)
{
	copy_operand(mover, MODRM_PUSH, RED_ZONE_BYTES);
}

// A jump to the function's first byte is a call of it, so that is left out.
static struct probe_range *own_ranges(const struct mover *mover, size_t *count)
{
	const struct plan *plan = mover->image->plan;
	const struct module_function *functions = module_functions(plan->module, count);
	uint32_t function = mover->window->function;
	*count = count_pieces(plan, function);
	struct probe_range *ranges = g_new(struct probe_range, *count), *range = ranges;
	for (uint32_t i = function; i != NO_FUNCTION; i = plan->verdicts[i].next_part) {
		uint64_t first = i == function;
		*range++ = (struct probe_range){ mover->image->options.bias + functions[i].address +
							 first,
						 functions[i].size - first };
	}
	return ranges;
}

// False if the options want no probe at the site.
static bool describe_probe(const struct mover *mover, const struct site *site,
			   struct probe_spec *probe)
{
	const struct image *image = mover->image;
	const struct image_options *options = &image->options;
	*probe = (struct probe_spec){ .care = site->care,
				      .lossless = options->lossless,
				      .routines = image->area,
				      .with_arguments = site->kind <= SITE_AT_POINT };
	if (site->kind == SITE_AT_LOADER)
		return probe->notifies = options->loader_probe;
	if (site->kind == SITE_AT_POINT) {
		for (size_t i = 0; i < options->point_count && !probe->to_watch; i++) {
			probe->to_watch =
				plan_point_site(image->plan, options->points[i].address) == site;
			probe->site = options->points[i].site;
		}
		return probe->to_watch;
	}
	uint32_t function = mover->window->function;
	probe->site =
		(options->first_id + function) << 1 | (site->kind == SITE_AT_ENTRY ? 0 : SITE_EXIT);
	probe->to_ring = options->selection[function] & IMAGE_TRACE;
	probe->to_watch = options->selection[function] & IMAGE_WATCH;
	bool is_jump = site->kind == SITE_AT_EXIT || site->kind == SITE_AT_UNSURE_EXIT;
	for (size_t i = 0; probe->to_watch && is_jump && i < options->tail_call_count; i++)
		probe->goes_on |=
			options->tail_calls[i].address == image->plan->text.base + site->offset &&
			(options->selection[options->tail_calls[i].callee] & IMAGE_WATCH);
	return probe->to_ring || probe->to_watch;
}

static void place_probe(struct mover *mover, const struct probe_spec *probe, enum site_kind kind,
			uint32_t function)
{
	// The jump that turns a probe off must not cross a page.
	struct code *code = mover->code;
	uint32_t start = code->size;
	while (code_here(code) % TEXT_PAGE_BYTES > TEXT_PAGE_BYTES - JUMP_BYTES)
		code_byte(code, OPCODE_NOP);
	if (code->size > start)
		add_mark(mover, MARK_MOVED, start);
	start = code->size;
	uint32_t published = probe_emit(code, probe);
	struct mark *mark = add_mark(mover, MARK_PROBE, start);
	if (mark) {
		mark->published = probe->notifies ? published : area_offset(mover, published);
		mark->site_kind = kind;
		mark->function = function;
	}
}

// Such a jump passes the other function's own entry probe by. glibc's memcpy does most of its work
// after one.
static void emit_side_entry(struct mover *mover, struct probe_spec probe)
{
	const struct plan *plan = mover->image->plan;
	const struct image_options *options = &mover->image->options;
	size_t count;
	const struct module_function *other =
		module_function_at(plan->module, target_address(mover) - options->bias);
	if (!other)
		return;
	uint32_t function = plan->verdicts[other - module_functions(plan->module, &count)].owner;
	if (plan->verdicts[function].reason || !(options->selection[function] & IMAGE_TRACE))
		return;
	probe.site = (options->first_id + function) << 1;
	probe.to_watch = false;
	place_probe(mover, &probe, SITE_AT_EXIT, function);
}

static void emit_probe(struct mover *mover, const struct site *site)
{
	struct probe_spec probe;
	if (!describe_probe(mover, site, &probe))
		return;
	g_autofree struct probe_range *ranges = NULL;
	if (site->kind == SITE_AT_UNSURE_EXIT) {
		ranges = own_ranges(mover, &probe.range_count);
		probe.ranges = ranges;
		probe.emit_push = push_jump_target;
		probe.context = mover;
	}
	place_probe(mover, &probe, site->kind, mover->window->function);
	if (site->into_middle && probe.to_ring)
		emit_side_entry(mover, probe);
}

// The next site, if it is at the instruction and of a kind up to `last`.
static const struct site *take_site(struct mover *mover, uint32_t offset, enum site_kind last)
{
	const struct site *site = mover->site;
	if (site == mover->sites_end || site->offset != offset || site->kind > last)
		return NULL;
	return mover->site++;
}

static bool function_holds(const struct plan *plan, const struct module_function *functions,
			   uint32_t function, int64_t offset)
{
	for (uint32_t i = function; i != NO_FUNCTION; i = plan->verdicts[i].next_part)
		if (plan->text.base + offset - functions[i].address < functions[i].size)
			return text_holds(&plan->text, offset);
	return false;
}

// Where a branch within the function must go in the text's stead, or -1 if the text will do.
static int64_t redirection(const struct mover *mover)
{
	const struct plan *plan = mover->image->plan;
	int64_t target = instruction_target(mover->text, mover->offset, mover->op);
	uint32_t function = mover->window->function;
	size_t count;
	const struct module_function *functions = module_functions(plan->module, &count);
	if (!function_holds(plan, functions, function, target))
		return -1;
	uint32_t start = functions[function].address - plan->text.base;
	uint32_t entry = instruction_after_endbr(mover->text, start);
	if (target == start || target == entry)
		return entry;
	size_t index = plan_window_from(plan, target);
	if (index == plan->windows->len)
		return -1;
	const struct window *window = image_window(mover->image, index);
	bool hidden = target > window->offset ||
		      (target == window->offset && window->kind == WINDOW_BYPASSED);
	return hidden && window->function == function ? target : -1;
}

static uint8_t condition_of(const struct mover *mover)
{
	return mover->text->bytes[mover->offset + mover->op.displacement_at - 1] & 0x0f;
}

static void move_direct_jump(struct mover *mover)
{
	struct code *code = mover->code;
	if (mover->op.kind == OP_JUMP)
		code_transfer(code, OPCODE_JUMP, target_address(mover));
	else
		code_branch(code, condition_of(mover), target_address(mover));
	int64_t target = mover->fixups ? redirection(mover) : -1;
	if (target >= 0) {
		struct fixup fixup = { code->size, target };
		g_array_append_val(mover->fixups, fixup);
	}
}

static void move_conditional_exit(struct mover *mover, const struct site *site)
{
	struct code *code = mover->code;
	uint32_t start = code->size;
	code_branch(code, condition_of(mover) ^ 1, code_here(code));
	add_mark(mover, MARK_MOVED, start);
	uint32_t skip = code->size;
	emit_probe(mover, site);
	start = code->size;
	code_transfer(code, OPCODE_JUMP, target_address(mover));
	add_mark(mover, MARK_GLUE, start);
	code_aim(code, skip, skip, code_here(code));
}

// The text's call of the trampoline has told the processor where the return will go.
static void move_call(struct mover *mover)
{
	struct code *code = mover->code;
	uint32_t start = code->size;
	code_add(code, (uint8_t[]){ 0xff, 0x35, 0, 0, 0, 0 }, 6); // push [rip + distance]
	add_mark(mover, MARK_MOVED, start);
	uint32_t pushed = code->size;
	if (mover->op.kind == OP_CALL)
		code_transfer(code, OPCODE_JUMP, target_address(mover));
	else
		copy_operand(mover, MODRM_JUMP, 0);
	add_mark(mover, MARK_GLUE, pushed);
	code_aim(code, pushed, pushed, code_here(code));
	uint64_t return_address = mover->image->text_address + mover->offset + mover->op.length;
	code_add(code, &return_address, sizeof(return_address));
}

static void move_instruction(struct mover *mover)
{
	const struct site *site;
	while ((site = take_site(mover, mover->offset, SITE_AT_POINT)))
		emit_probe(mover, site);
	site = take_site(mover, mover->offset, SITE_AT_UNSURE_EXIT);
	if (site && mover->op.kind == OP_BRANCH) {
		move_conditional_exit(mover, site);
	} else if (instruction_is_call(mover->op)) {
		move_call(mover);
	} else {
		if (site)
			emit_probe(mover, site);
		uint32_t start = mover->code->size;
		if (instruction_is_direct_jump(mover->op))
			move_direct_jump(mover);
		else
			copy_instruction(mover);
		add_mark(mover, MARK_MOVED, start);
	}
}

static void write_trampoline(struct mover *mover)
{
	struct code *code = mover->code;
	const struct window *window = mover->window;
	uint32_t end = window->offset + window->length;
	mover->offset = window->offset;
	if (window->kind == WINDOW_CALL) {
		code_add(code, "\x48\x8d\x64\x24\x08", 5); // lea rsp, [rsp + 8]
		add_mark(mover, MARK_GLUE, code->size - 5);
	}
	for (; mover->offset < end; mover->offset += mover->op.length) {
		mover->op = instruction_decode(mover->text, mover->offset, end);
		move_instruction(mover);
	}
	if (!instruction_ends_flow(mover->op) && window->kind != WINDOW_CALL) {
		const struct site *site = take_site(mover, end - mover->op.length, SITE_AFTER_END);
		if (site)
			emit_probe(mover, site);
		code_transfer(code, OPCODE_JUMP, mover->image->text_address + end);
		add_mark(mover, MARK_MOVED, code->size - JUMP_BYTES);
	}
	memset(code->bytes + code->size, OPCODE_BREAKPOINT, ALIGNMENT);
	code->size += -code_here(code) % ALIGNMENT;
}

static struct mover mover_for(const struct image *image, size_t window, size_t first_site)
{
	const GArray *sites = image->plan->sites;
	return (struct mover){ .image = image,
			       .text = &image->plan->text,
			       .window = image_window(image, window),
			       .site = (const struct site *)sites->data + first_site,
			       .sites_end = (const struct site *)sites->data + sites->len };
}

void trampoline_emit(const struct image *image, size_t window, size_t first_site, struct code *code,
		     GArray *fixups)
{
	struct mover mover = mover_for(image, window, first_site);
	mover.code = code;
	mover.fixups = fixups;
	write_trampoline(&mover);
}

// Marks would take more memory than the code, and the code more than the plan.
static struct code write_again(const struct image *image, size_t window, struct marks *marks,
			       GArray *fixups)
{
	size_t first_site = plan_site_from(image->plan, image_window(image, window)->offset);
	struct mover mover = mover_for(image, window, first_site);
	size_t bound =
		trampoline_size_bound(image->plan, &image->options, mover.window, first_site);
	struct code code = { .bytes = g_malloc(bound),
			     .address = image->area + image->starts[window] };
	mover.code = &code;
	mover.marks = marks;
	mover.fixups = fixups;
	write_trampoline(&mover);
	g_assert(code.size <= bound);
	return code;
}

struct code trampoline_code(const struct image *image, size_t window)
{
	g_autoptr(GArray) fixups = g_array_new(false, false, sizeof(struct fixup));
	struct code code = write_again(image, window, NULL, fixups);
	for (size_t i = 0; i < fixups->len; i++) {
		const struct fixup *fixup = &g_array_index(fixups, struct fixup, i);
		code_aim(&code, fixup->end, fixup->end, trampoline_label(image, fixup->target));
	}
	return code;
}

void trampoline_marks(const struct image *image, size_t window, struct marks *marks)
{
	marks->count = 0;
	g_free(write_again(image, window, marks, NULL).bytes);
}

uint64_t trampoline_label(const struct image *image, uint32_t offset)
{
	struct marks marks;
	trampoline_marks(image, plan_window_from(image->plan, offset), &marks);
	uint64_t label = 0;
	for (size_t i = 0; i < marks.count; i++) {
		const struct mark *mark = &marks.list[i];
		if (mark->original != offset)
			continue;
		if (mark->kind == MARK_PROBE && mark->site_kind <= SITE_AT_ENTRY)
			label = image->area + mark->end;
		else if (!label)
			label = image->area + mark->start;
	}
	return label;
}

bool trampoline_at(const struct image *image, uint64_t address, size_t *window)
{
	uint64_t offset = address - image->area;
	if (offset >= image->size || offset < PROBE_ROUTINES_BYTES)
		return false;
	size_t low = 0, high = image->plan->windows->len;
	while (low < high) {
		size_t middle = (low + high) / 2;
		if (image->starts[middle + 1] <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	*window = low;
	return image->patched[image_window(image, low)->function];
}
