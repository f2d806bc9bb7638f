// The machine code for one module in one process: an area of trampolines, and the edits that make
// the module's text lead there. Nothing here touches a process.
//
// An edit replaces a window of whole instructions by a jump to a trampoline, which holds the moved
// instructions with probes among them. Probes keep every register and write to ring.h's memory.
// All addresses are the process's, unless a comment says otherwise.
#pragma once

#include <sys/user.h>

#include "calls/plan.h"

// What to do with one function.
enum {
	IMAGE_TRACE = 1, // Its probes write ring slots.
	IMAGE_WATCH = 2, // Its probes write watch slots.
};

// Writes a watch slot with the arguments, and no ring slot, each time control gets there.
struct image_point {
	uint64_t address; // In the file. One of the plan's points.
	uint32_t site;
};

// A jump whose watch slots have SITE_GOES_ON, provided that its callee is watched.
struct image_tail_call {
	uint64_t address; // In the file.
	size_t callee; // Its index.
};

struct image_options {
	uint64_t bias; // Address in the process, less address in the file.
	uint32_t first_id; // A function's id is this plus its index.
	const uint8_t *selection; // IMAGE_ bits for each function. NULL traces all.
	const struct image_point *points;
	size_t point_count;
	const struct image_tail_call *tail_calls;
	size_t tail_call_count;
	bool lossless;
	bool loader_probe; // If the plan has one.
};

enum {
	IMAGE_EDIT_BYTES = 15
};

struct image_edit {
	uint64_t address;
	uint8_t length;
	uint8_t bytes[IMAGE_EDIT_BYTES];
};

typedef struct image image_t;

// No area is larger than this. 0 if there is nothing to patch. The bias does not matter.
size_t image_size_bound(const struct plan *plan, const struct image_options *options);

// Takes the contents of the area, piece by piece, from several threads at once. What it is not
// given never runs. The area needs to be readable and executable only.
struct image_writer {
	bool (*write)(void *context, uint64_t address, const void *bytes, size_t size,
		      GError **error);
	void *context;
	bool one_thread; // It works on the caller's thread only.
};

// The same arguments give the same bytes. `area` is where the trampolines will be, aligned to a
// page. Fails if that is out of the reach of the module, about 2 GB. The options are copied; the
// plan must outlive the image.
struct image *image_new(const struct plan *plan, const struct image_options *options, uint64_t area,
			const struct image_writer *writer, GError **error);
void image_free(struct image *image);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(image_t, image_free)

// How far into the area the image reaches: a whole number of pages.
size_t image_size(const struct image *image);

// The edits of the text, as a new array of struct image_edit in order of address, none
// overlapping. The old bytes are the file's. None crosses a page, and the program is right with any
// set of whole pages edited. That holds for image_drop_edits() too.
GArray *image_edits(const struct image *image);

// The same edits in parts, in order, so that threads can share the work. No two parts edit one
// page.
size_t image_part_count(const struct image *image);
GArray *image_part_edits(const struct image *image, size_t part);

// An image never changes, so forked processes can share it. Which functions are dropped is the
// caller's state: a flag for each function of the module, or NULL for none.
// Returns the edits, in order of address, that drop them from a process, whichever of them it has
// dropped already. Most put the file's bytes back. Where a function lends bytes to a neighbour, or
// holds a point, its windows stay, and edits of the area turn its probes off.
// No thread may be in the middle of a hop when they are written: call image_leave() on each first.
GArray *image_drop_edits(const struct image *image, const bool *dropped);

// For a thread stopped at `pc` when the edits are first written: where it must go on instead. That
// is `pc` itself unless it lies within a window. The result is valid before the edits, too.
uint64_t image_enter(const struct image *image, uint64_t pc);

struct image_place {
	size_t function; // Its index. SIZE_MAX, with no `original`, in the waits that probes share.
	uint64_t original; // The instruction of the text that runs next.
	bool exact; // The registers are what they would be there. Otherwise this is within a probe.
};

// False if `pc` is not in the area.
bool image_locate(const struct image *image, uint64_t pc, struct image_place *place);

// Whether the instruction at `pc` is in the area and reads the TSC.
bool image_reads_clock(const struct image *image, uint64_t pc);

// What the two probes of one call take, measured in this process in well under a millisecond. If
// it may not run code of its own making, their two readings of the TSC, which are most of that.
double image_call_cost_ns(void);

// A stopped thread.
struct image_thread {
	struct user_regs_struct regs;
	void *context;
	// These two must fail where the thread itself would fault, as process_vm_readv() does.
	bool (*read)(void *context, uint64_t address, void *data, size_t size);
	bool (*write)(void *context, uint64_t address, const void *data, size_t size);
	// Gives the thread these registers. It is called before each write to the stack, and last,
	// so the thread can run on correctly if the caller dies at any moment.
	bool (*set_registers)(void *context, const struct user_regs_struct *regs);
	uint64_t ticks; // For the events that are recorded on the way.
	const bool *dropped; // As for image_drop_edits(). May be NULL.
};

enum image_outcome {
	IMAGE_OUTSIDE, // It was in ordinary code. Nothing was done.
	IMAGE_LEFT, // It is now in ordinary code, at an address that is valid patched or not.
	IMAGE_STUCK, // It is in the area, at a place that image_locate() calls exact.
	IMAGE_FAILED, // set_registers() failed, or the thread's stack is unreadable.
};

// Brings a thread out of the area, or out of the middle of a hop in the text, by undoing a probe
// that has recorded nothing yet or by emulating forward. Each event is recorded exactly once. No
// wait is emulated, so a lossless ring needs room for a few slots past its limit. An interrupted
// futex call of a probe is cancelled by way of orig_rax. The only program memory that it writes is
// the top of the stack. It sticks at an instruction that it does not know, that would fault or
// that writes elsewhere.
enum image_outcome image_leave(const struct image *image, struct image_thread *thread);
