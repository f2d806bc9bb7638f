// Brings a stopped thread out of a trampoline.
//
// A probe changes nothing that the program can see, and what it puts on the stack is of no use
// after it. So it is emulated as a whole, with its stack kept here, and then the thread can be put
// at either of its ends: back at the start if it had published nothing, or else after it. Moved
// instructions are emulated one by one on the real stack.
#include "calls/x86_64/emulate.h"
#include "calls/x86_64/probe.h"
#include "calls/x86_64/trampoline.h"

enum {
	MAX_STEPS = 64, // Marks. A loop may lie wholly within trampolines.
	MAX_PROBE_STEPS = 1 << 16,
	SCRATCH_WORDS = 32,
};

struct leaver {
	const struct image *image;
	struct image_thread *thread;
	struct machine machine;
	struct code code; // Where the thread is.
	bool lost; // set_registers() failed.

	bool in_probe;
	bool recording; // Whether the probe's writes to the rings are real.
	struct {
		uint64_t address, value;
	} scratch[SCRATCH_WORDS]; // What the probe has pushed.
	size_t scratch_count;
};

static bool commit(struct leaver *leaver)
{
	struct image_thread *thread = leaver->thread;
	thread->regs = leaver->machine.regs;
	leaver->lost |= !thread->set_registers(thread->context, &thread->regs);
	return !leaver->lost;
}

static bool load(void *context, uint64_t address, void *data, size_t size)
{
	struct leaver *leaver = context;
	const struct code *code = &leaver->code;
	for (size_t i = leaver->scratch_count; i-- > 0;) {
		if (leaver->scratch[i].address == address) {
			memcpy(data, &leaver->scratch[i].value, size);
			return true;
		}
	}
	if (code_holds(code, address, size)) {
		memcpy(data, code->bytes + (address - code->address), size);
		return true;
	}
	// A probe that is being undone may have stopped for the very reason that it cannot read.
	return leaver->thread->read(leaver->thread->context, address, data, size) ||
	       (leaver->in_probe && !leaver->recording);
}

static bool store(void *context, enum store_kind kind, uint64_t address, const void *data,
		  size_t size)
{
	struct leaver *leaver = context;
	struct image_thread *thread = leaver->thread;
	if (!leaver->in_probe)
		return kind == STORE_STACK && commit(leaver) &&
		       thread->write(thread->context, address, data, size);
	if (kind == STORE_GS)
		return !leaver->recording || thread->write(thread->context, address, data, size);
	if (leaver->scratch_count == SCRATCH_WORDS)
		return false;
	leaver->scratch[leaver->scratch_count].address = address;
	memcpy(&leaver->scratch[leaver->scratch_count++].value, data, size);
	return true;
}

static uint64_t area_offset(const struct leaver *leaver)
{
	return leaver->machine.regs.rip - leaver->image->area;
}

static bool in_routine(const struct leaver *leaver)
{
	return area_offset(leaver) < PROBE_ROUTINES_BYTES;
}

// In a routine the clock has always passed the lease, which ends its wait.
static bool step(struct leaver *leaver)
{
	struct code *code = &leaver->code;
	uint64_t pc = leaver->machine.regs.rip;
	if (!code_holds(code, pc, 1)) {
		code_clear(code);
		*code = image_code_at(leaver->image, pc);
	}
	uint64_t offset = pc - code->address;
	leaver->machine.ticks = in_routine(leaver) ? UINT64_MAX : leaver->thread->ticks;
	return offset < code->size &&
	       emulate_step(&leaver->machine, code->bytes + offset, code->size - offset);
}

// Without a `mark`, runs only to the end of a routine.
static bool run_probe(struct leaver *leaver, const struct mark *mark, bool recording)
{
	struct user_regs_struct before = leaver->machine.regs;
	leaver->in_probe = true;
	leaver->recording = recording;
	bool well = true;
	for (int i = 0; well && (mark ? area_offset(leaver) != mark->end : in_routine(leaver)); i++)
		well = i < MAX_PROBE_STEPS && step(leaver);
	leaver->in_probe = false;
	leaver->scratch_count = 0;
	if (!well)
		leaver->machine.regs = before;
	return well;
}

// Takes a thread that is within a probe to one of its ends.
static bool settle_probe(struct leaver *leaver, const struct mark *mark)
{
	bool published = area_offset(leaver) >= mark->published;
	// A test of the target may have skipped the recording; then there is none to repeat either.
	if (!run_probe(leaver, mark, published))
		return false;
	if (!published)
		leaver->machine.regs.rip = leaver->image->area + mark->start;
	return true;
}

// Whether starting again from the window's first byte, patched or not, comes to the same.
static bool is_at_head(const struct window *window, const struct marks *marks,
		       const struct mark *mark)
{
	if (window->kind == WINDOW_BYPASSED)
		return false;
	return mark == &marks->list[window->kind == WINDOW_CALL];
}

// Goes one mark on. Returns IMAGE_OUTSIDE if it can go further.
static enum image_outcome advance(struct leaver *leaver, size_t index, bool tired)
{
	const struct window *window = image_window(leaver->image, index);
	struct marks marks;
	trampoline_marks(leaver->image, index, &marks);
	const struct mark *mark = marks_find(&marks, area_offset(leaver));
	if (area_offset(leaver) != mark->start) {
		bool well = mark->kind == MARK_PROBE ? settle_probe(leaver, mark) : step(leaver);
		return well ? IMAGE_OUTSIDE : IMAGE_FAILED;
	}
	if (is_at_head(window, &marks, mark)) {
		leaver->machine.regs.rip = leaver->image->text_address + window->offset;
		return IMAGE_LEFT;
	}
	if (tired && mark->kind != MARK_GLUE)
		return IMAGE_STUCK;
	bool well = mark->kind == MARK_PROBE ?
			    run_probe(leaver, mark,
				      !mark_is_dropped(mark, window, leaver->thread->dropped)) :
			    step(leaver);
	if (well)
		return IMAGE_OUTSIDE;
	return mark->kind == MARK_GLUE ? IMAGE_FAILED : IMAGE_STUCK;
}

static enum image_outcome leave_area(struct leaver *leaver)
{
	if (!run_probe(leaver, NULL, false))
		return IMAGE_FAILED;
	size_t window;
	for (int i = 0; trampoline_at(leaver->image, leaver->machine.regs.rip, &window); i++) {
		enum image_outcome outcome = advance(leaver, window, i >= MAX_STEPS);
		if (outcome != IMAGE_OUTSIDE)
			return outcome;
	}
	return IMAGE_LEFT;
}

// The hop whose island is at `pc`, or NULL.
static const struct window *hop_to(const struct leaver *leaver, uint64_t pc)
{
	const struct image *image = leaver->image;
	const struct plan *plan = image->plan;
	uint64_t offset = pc - image->text_address;
	if (offset >= plan->text.size)
		return NULL;
	const uint32_t reach = -INT8_MIN + HOP_BYTES;
	for (size_t i = plan_window_from(plan, MAX(offset, reach) - reach);
	     i < plan->windows->len && image_window(image, i)->offset <= offset + reach; i++) {
		const struct window *window = image_window(image, i);
		if (window->kind != WINDOW_HOP || window->island != offset ||
		    !image->patched[window->function])
			continue;
		// Where the island has not been written, or no longer is, this is the program's
		// code.
		uint8_t bytes[JUMP_BYTES], expected[JUMP_BYTES];
		struct code code = { .bytes = expected, .address = pc };
		code_transfer(&code, OPCODE_JUMP, image->area + image->starts[i]);
		if (leaver->thread->read(leaver->thread->context, pc, bytes, JUMP_BYTES) &&
		    memcmp(bytes, expected, JUMP_BYTES) == 0)
			return window;
	}
	return NULL;
}

enum image_outcome image_leave(const struct image *image, struct image_thread *thread)
{
	struct leaver leaver = { .image = image, .thread = thread };
	leaver.machine = (struct machine){
		.regs = thread->regs, .context = &leaver, .load = load, .store = store
	};
	enum image_outcome outcome = IMAGE_LEFT;
	if (area_offset(&leaver) < image->size) {
		leaver.machine.regs.orig_rax = -1; // No system call is to be restarted.
		outcome = leave_area(&leaver);
		code_clear(&leaver.code);
	} else {
		const struct window *hop = hop_to(&leaver, thread->regs.rip);
		if (!hop)
			return IMAGE_OUTSIDE;
		leaver.machine.regs.rip = image->text_address + hop->offset;
	}
	return outcome != IMAGE_FAILED && commit(&leaver) ? outcome : IMAGE_FAILED;
}
