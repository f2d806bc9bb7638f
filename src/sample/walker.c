#include "sample/walker.h"

#include <sys/uio.h>

#include "base/abi.h"
#include "base/clock.h"

enum {
	MOST_KERNEL_FRAMES = 128,
	MOST_USER_FRAMES = LAYOUT_MOST_FRAMES - MOST_KERNEL_FRAMES - 1,
	WINDOW_BYTES = 32 << 10,
	MOST_CAPTURED_BYTES = 64 << 10,
	CHECKED_BYTES = 1024,
	MOST_CHECKED_LIBRARIES = 8,
};

struct walker {
	struct unwind_target target;
	struct sample_frames *frames;
	struct unwinder *unwinder;
	struct sample_space *space;
	pid_t tid;
	uint64_t reload_after_ns;
	struct stack stack;
	struct unwind_frame found[MOST_USER_FRAMES];
	uint8_t window[WINDOW_BYTES];
};

static struct module *module_at(struct unwind_target *target, uint64_t pc, uint64_t *bias)
{
	const struct location *location = space_find(((struct walker *)target)->space, pc);
	if (!location)
		return NULL;
	*bias = location->bias;
	return location->module;
}

struct walker *walker_new(struct sample_frames *frames, bool frame_pointers_only)
{
	struct walker *walker = g_new0(struct walker, 1);
	walker->target.module_at = module_at;
	walker->target.frame_pointers_only = frame_pointers_only;
	walker->frames = frames;
	walker->unwinder = unwinder_new();
	return walker;
}

void walker_free(struct walker *walker)
{
	if (!walker)
		return;
	unwinder_free(walker->unwinder);
	g_free(walker);
}

static uint64_t address_inside(const struct unwind_frame *frame, size_t index)
{
	bool interrupted = !index || frame->signal_frame || frame[-1].signal_frame;
	return frame->pc - !interrupted;
}

// Returns whether every frame was in code. One that is not ends the stack: it is a wrong guess.
static bool number_frames(struct walker *walker, size_t count, bool complete, bool at_limit)
{
	struct stack *stack = &walker->stack;
	stack->depth = 0;
	for (size_t i = 0; i < count; i++) {
		uint64_t address = address_inside(&walker->found[i], i);
		const struct location *location = space_find(walker->space, address);
		if (!location)
			break;
		stack->frames[stack->depth++] =
			frames_add(walker->frames, location->place, address - location->bias);
	}
	bool all_known = stack->depth == count;
	// A chain of frame pointers has no proper end, so only its length tells that it was cut.
	bool whole = walker->target.frame_pointers_only ? !at_limit : all_known && complete;
	if (!stack->depth || !whole) {
		uint32_t mark =
			frames_mark(walker->frames, stack->depth ? MARK_TRUNCATED : MARK_UNKNOWN);
		stack->frames[stack->depth++] = mark;
	}
	for (size_t low = 0, high = stack->depth - 1; low < high; low++, high--) {
		uint32_t frame = stack->frames[low];
		stack->frames[low] = stack->frames[high];
		stack->frames[high] = frame;
	}
	return all_known;
}

struct stack *walk_copy(struct walker *walker, struct sample_space *space,
			const struct unwind_registers *registers, const uint8_t *copy, size_t size)
{
	walker->space = space;
	walker->target.read = NULL;
	walker->target.stack = copy;
	walker->target.stack_address = registers->value[DWARF_RSP];
	walker->target.stack_size = size;
	bool complete;
	size_t count = unwind(walker->unwinder, &walker->target, registers, walker->found,
			      MOST_USER_FRAMES, &complete);
	number_frames(walker, count, complete, count == MOST_USER_FRAMES);
	return &walker->stack;
}

struct stack *walk_addresses(struct walker *walker, struct sample_space *space,
			     const uint64_t *addresses, size_t count, bool complete)
{
	walker->space = space;
	size_t taken = MIN(count, MOST_USER_FRAMES);
	for (size_t i = 0; i < taken; i++)
		walker->found[i] = (struct unwind_frame){ .pc = addresses[i] };
	number_frames(walker, taken, complete, !complete);
	return &walker->stack;
}

static size_t read_memory(pid_t tid, uint64_t address, void *data, size_t size)
{
	ssize_t count = process_vm_readv(tid, &(struct iovec){ data, size }, 1,
					 &(struct iovec){ (void *)address, size }, 1, 0);
	return MAX(count, 0);
}

static void move_window(struct walker *walker, uint64_t address, size_t size)
{
	walker->target.stack = walker->window;
	walker->target.stack_address = address;
	walker->target.stack_size =
		read_memory(walker->tid, address, walker->window, MIN(size, WINDOW_BYTES));
}

static bool read_beyond_window(struct unwind_target *target, uint64_t address, uint64_t *word)
{
	struct walker *walker = (struct walker *)target;
	move_window(walker, address, WINDOW_BYTES / 2);
	memcpy(word, walker->window, sizeof(*word));
	return target->stack_size >= sizeof(*word);
}

// One library is often loaded where another was, and no news of that reaches a tracer. The first
// bytes of a file hold its layout and build id. What has an interpreter is never unloaded.
static bool library_has_changed(const struct walker *walker, size_t index)
{
	const struct unwind_frame *frame = &walker->found[index];
	const struct module_info *info = frame->module ? module_info(frame->module) : NULL;
	if (!info || !info->dynamic || info->interpreter || info->is_vdso)
		return false;
	const struct module_segment *first = &info->segments[0];
	uint8_t actual[CHECKED_BYTES];
	size_t size = MIN(first->file_size, sizeof(actual));
	uint64_t bias = space_find(walker->space, address_inside(frame, index))->bias;
	return read_memory(walker->tid, bias + first->address, actual, size) != size ||
	       memcmp(info->image + first->offset, actual, size) != 0;
}

static bool any_library_has_changed(const struct walker *walker, size_t count)
{
	const struct module *checked[MOST_CHECKED_LIBRARIES];
	size_t checks = 0;
	for (size_t i = 0; i < count && checks < MOST_CHECKED_LIBRARIES; i++) {
		size_t known = 0;
		while (known < checks && checked[known] != walker->found[i].module)
			known++;
		if (known < checks)
			continue;
		checked[checks++] = walker->found[i].module;
		if (library_has_changed(walker, i))
			return true;
	}
	return false;
}

GBytes *walk_capture(pid_t tid, const struct unwind_registers *registers, uint64_t stack_top)
{
	uint64_t from = registers->value[DWARF_RSP] - RED_ZONE_BYTES, size = stack_top - from;
	if (size > MOST_CAPTURED_BYTES)
		return NULL;
	void *copy = g_malloc(size);
	return g_bytes_new_take(copy, read_memory(tid, from, copy, size));
}

// Returns whether the space looks up to date.
static bool walk_memory(struct walker *walker, const struct unwind_registers *registers,
			GBytes *capture, uint64_t *stack_top)
{
	uint64_t from = registers->value[DWARF_RSP] - RED_ZONE_BYTES;
	walker->target.read = capture ? NULL : read_beyond_window;
	walker->target.stack_address = from;
	if (capture)
		walker->target.stack = g_bytes_get_data(capture, &walker->target.stack_size);
	else
		move_window(walker, from, *stack_top > from ? *stack_top - from : WINDOW_BYTES / 4);
	bool complete;
	size_t count = unwind(walker->unwinder, &walker->target, registers, walker->found,
			      MOST_USER_FRAMES, &complete);
	*stack_top = complete ? walker->found[count - 1].sp + RED_ZONE_BYTES : 0;
	return number_frames(walker, count, complete, count == MOST_USER_FRAMES) && complete &&
	       !any_library_has_changed(walker, count);
}

struct stack *walk_live(struct walker *walker, struct sample_space *space, pid_t tid,
			const struct unwind_registers *registers, GBytes *capture,
			uint64_t *stack_top)
{
	walker->space = space;
	walker->tid = tid;
	uint64_t start = clock_now_ns();
	if (walk_memory(walker, registers, capture, stack_top))
		return &walker->stack;
	// Some stacks can never be finished; reloading for those may take only a little time.
	bool in_known_code = space_find(space, registers->value[DWARF_RIP]);
	if (in_known_code && start < walker->reload_after_ns)
		return &walker->stack;
	start = clock_now_ns();
	space_reload(space, tid);
	uint64_t cost = clock_now_ns() - start;
	if (!walk_memory(walker, registers, capture, stack_top))
		walker->reload_after_ns = start + MIN(100 * cost, 100 * NS_PER_MS);
	return &walker->stack;
}

void walk_kernel(struct walker *walker, const uint64_t *addresses, size_t count)
{
	struct stack *stack = &walker->stack;
	for (size_t i = MIN(count, MOST_KERNEL_FRAMES); i--;)
		stack->frames[stack->depth++] =
			frames_kernel(walker->frames, addresses[i] - (i > 0));
}
