#include "calls/x86_64/probe.h"

#include <linux/futex.h>
#include <stddef.h>
#include <sys/syscall.h>

#include "calls/plan_data.h"
#include "calls/ring.h"

// The pieces of code are assembled into read-only data by the function below, which is never run.
// One that takes a number ends with its four bytes.
#define FRAGMENTS(X)                                                                            \
	X(skip_red_zone, "lea -128(%%rsp), %%rsp")                                              \
	X(unskip_red_zone, "lea 128(%%rsp), %%rsp")                                             \
	X(save, "push %%rax; push %%rdx")                                                       \
	X(restore, "pop %%rdx; pop %%rax")                                                      \
	X(save_flags, "lahf; seto %%al; push %%rax")                                            \
	X(restore_flags, "pop %%rax; add $127, %%al; sahf")                                     \
	X(drop_target, "lea 136(%%rsp), %%rsp")                                                 \
	X(load_target, "mov 24(%%rsp), %%rdx")                                                  \
	X(range_start, "lea 0x1000(%%rip), %%rax")                                              \
	X(range_size, "neg %%rax; add %%rdx, %%rax; cmp $0x1000, %%rax")                        \
	X(check_limit, "mov %%gs:%c[position], %%rax; cmp %%gs:%c[limit], %%rax; "              \
		       "jb 1f; .byte 0xe8; .long 0; 1:")                                        \
	X(read_clock, "rdtsc; shl $32, %%rdx; or %%rdx, %%rax")                                 \
	X(keep_clock, "push %%rax")                                                             \
	X(take_clock, "pop %%rax")                                                              \
	X(ring_slot, "mov %%gs:%c[position], %%rdx; and %%gs:%c[mask], %%rdx;"                  \
		     "mov %%rax, %%gs:%c[slots](%%rdx)")                                        \
	X(ring_fields, "mov %%eax, %%gs:%c[slots]+8(%%rdx); movl $0, %%gs:%c[slots]+12(%%rdx)") \
	X(ring_publish, "addq $16, %%gs:%c[position]")                                          \
	X(watch_slot, "mov %%gs:%c[watch_position], %%rdx; and %%gs:%c[watch_mask], %%rdx;"     \
		      "add %%gs:%c[watch_offset], %%rdx; mov %%rax, %%gs:(%%rdx)")              \
	X(watch_fields, "mov %%eax, %%gs:8(%%rdx); movl $0, %%gs:12(%%rdx)")                    \
	X(watch_arguments, "mov %%rdi, %%gs:16(%%rdx); mov %%rsi, %%gs:24(%%rdx);"              \
			   "mov %%rax, %%gs:32(%%rdx); mov %%rcx, %%gs:40(%%rdx);"              \
			   "mov %%r8, %%gs:48(%%rdx); mov %%r9, %%gs:56(%%rdx)")                \
	X(watch_publish, "addq $64, %%gs:%c[watch_position]")                                   \
	X(keep_pause, KEEP_PAUSE)                                                               \
	X(wait_for_room, ENTER_WAIT "1: mov %%gs:%c[drained], %%esi;"                           \
				    "mov %%gs:%c[position], %%rax; cmp %%gs:%c[limit], %%rax;"  \
				    "jb 2f; mov $%c[drained], %%edi;" WAIT_ONCE)                \
	X(wait_for_keeper, ENTER_WAIT                                                           \
	  "rdtsc; mov %%eax, %%gs:%c[request_ticks]; mov %%edx, %%gs:%c[request_ticks]+4;"      \
	  "movl $1, %%gs:%c[request];" RING_BELL                                                \
	  "1: mov %%gs:%c[request], %%esi; test %%esi, %%esi;"                                  \
	  "jz 2f; mov $%c[request], %%edi;" WAIT_ONCE)

// Turns a distance from the watch position, in rdx, into an offset from the header.
#define WATCH_PLACE                                                           \
	"add %%gs:%c[watch_position], %%rdx; and %%gs:%c[watch_mask], %%rdx;" \
	"add %%gs:%c[watch_offset], %%rdx;"

// Comes with the offset of the slot just published in rdx.
#define KEEP_PAUSE                                                                             \
	"mov %%gs:(%%rdx), %%rax; mov $-128, %%rdx;" WATCH_PLACE                               \
	"sub %%gs:(%%rdx), %%rax; add %%gs:%c[minus_pause], %%rax; jnc 2f;"                    \
	"push %%rcx; push %%rsi; mov %%gs:%c[pause_count], %%ecx; and $%c[last_pause], %%ecx;" \
	"imul $%c[pause_bytes], %%ecx, %%ecx; mov %%gs:%c[watch_position], %%rax;"             \
	"mov %%rax, %%gs:%c[pauses](%%rcx); mov $-128, %%rsi;"                                 \
	"1: mov %%rsi, %%rdx;" WATCH_PLACE "mov %%gs:(%%rdx), %%rax;"                          \
	"mov %%rax, %%gs:%c[pauses]+%c[pause_bytes](%%rcx,%%rsi); add $8, %%rsi; jnz 1b;"      \
	"addq $1, %%gs:%c[pause_count]; pop %%rsi; pop %%rcx; 2:"

// Leaves a struct timespec on top of the stack.
#define ENTER_WAIT \
	"push %%rcx; push %%rsi; push %%rdi; push %%r10; push %%r11; push $%c[step]; push $0;"

#define RING_BELL                                                                    \
	"addl $1, %%gs:%c[bell]; mov $%c[bell], %%edi; add %%gs:%c[address], %%rdi;" \
	"mov $%c[wake], %%esi; mov $1, %%edx; mov $%c[futex], %%eax; syscall;"

// Waits while the word at offset edi of the header is esi, and goes back to 1. Or returns, at 2.
#define WAIT_ONCE                                                                    \
	"rdtsc; shl $32, %%rdx; or %%rdx, %%rax; cmp %%gs:%c[lease], %%rax; jae 2f;" \
	"add %%gs:%c[address], %%rdi; mov %%esi, %%edx; mov $%c[wait], %%esi;"       \
	"mov %%rsp, %%r10; mov $%c[futex], %%eax; syscall; jmp 1b;"                  \
	"2: add $16, %%rsp; pop %%r11; pop %%r10; pop %%rdi; pop %%rsi; pop %%rcx; ret"

// Each has its length in front.
#define DECLARE(name, text) extern const uint8_t fragment_##name[];
#define ASSEMBLE(name, text)                                                          \
	".globl fragment_" #name "; .hidden fragment_" #name "; fragment_" #name ":;" \
	".byte 9f - 8f; 8:;" text "; 9:;"

FRAGMENTS(DECLARE)

enum {
	WAIT_STEP_NS = 2000000,
	CONDITION_BELOW = 2,
};

#define FIELD(name) "i"(offsetof(struct ring_header, name))

__attribute__((used, noinline)) static void assemble_fragments(void)
{
	// The nop takes the line number, which the assembler will not give to data.
	__asm__("nop; .pushsection .rodata;" FRAGMENTS(ASSEMBLE) ".popsection"
		:
		: [position] FIELD(position), [mask] FIELD(mask), [limit] FIELD(limit),
		  [watch_position] FIELD(watch_position), [watch_mask] FIELD(watch_mask),
		  [watch_offset] FIELD(watch_offset), [drained] FIELD(drained),
		  [request] FIELD(request), [lease] FIELD(lease_ticks), [address] FIELD(address),
		  [slots] "i"(RING_HEADER_BYTES), [step] "i"(WAIT_STEP_NS), [wait] "i"(FUTEX_WAIT),
		  [futex] "i"(SYS_futex), [wake] "i"(FUTEX_WAKE), [bell] FIELD(bell),
		  [request_ticks] FIELD(request_ticks), [minus_pause] FIELD(minus_pause_ticks),
		  [pause_count] FIELD(pause_count), [pauses] FIELD(pauses),
		  [last_pause] "i"(RING_PAUSES - 1), [pause_bytes] "i"(sizeof(struct watch_pause)));
}

G_STATIC_ASSERT(sizeof(struct ring_slot) == 16 && offsetof(struct ring_slot, site) == 12);
G_STATIC_ASSERT(sizeof(struct watch_slot) == 64 && sizeof(struct watch_pause) == 8 + 128);
G_STATIC_ASSERT(sizeof(struct ring_header) <= RING_HEADER_BYTES);

static void add(struct code *code, const uint8_t *fragment)
{
	code_add(code, fragment + 1, fragment[0]);
}

static void add_with(struct code *code, const uint8_t *fragment, uint32_t number)
{
	add(code, fragment);
	code_set_word(code, code->size, number);
}

void probe_emit_routines(struct code *code)
{
	add(code, fragment_wait_for_room);
	add(code, fragment_wait_for_keeper);
	g_assert(code->size <= PROBE_ROUTINES_BYTES);
}

// lea eax, [rsp + depth]
static void load_stack(struct code *code, uint32_t depth)
{
	if (depth <= INT8_MAX) {
		code_add(code, (uint8_t[]){ 0x8d, 0x44, 0x24, depth }, 4);
	} else {
		code_add(code, (uint8_t[]){ 0x8d, 0x84, 0x24, 0, 0, 0, 0 }, 7);
		code_set_word(code, code->size, depth);
	}
}

// `depth` is how far the stack pointer is from the program's.
static uint32_t emit_record(struct code *code, const struct probe_spec *probe, uint32_t depth)
{
	uint32_t published = 0;
	if (probe->to_ring && probe->lossless) {
		add(code, fragment_check_limit);
		code_aim(code, code->size, code->size, probe->routines);
	}
	add(code, fragment_read_clock);
	if (probe->to_ring) {
		if (probe->to_watch)
			add(code, fragment_keep_clock);
		add(code, fragment_ring_slot);
		load_stack(code, depth + (probe->to_watch ? 8 : 0));
		add_with(code, fragment_ring_fields, probe->site);
		add(code, fragment_ring_publish);
		published = code->size;
		if (probe->to_watch)
			add(code, fragment_take_clock);
	}
	if (probe->to_watch) {
		add(code, fragment_watch_slot);
		load_stack(code, depth);
		add_with(code, fragment_watch_fields,
			 probe->site | (probe->goes_on ? SITE_GOES_ON : 0));
		if (probe->with_arguments) {
			// mov rax, [the saved rdx]
			uint8_t saved_rdx = probe->care & CARE_FLAGS ? 8 : 0;
			code_add(code, (uint8_t[]){ 0x48, 0x8b, 0x44, 0x24, saved_rdx }, 5);
			add(code, fragment_watch_arguments);
		}
		add(code, fragment_watch_publish);
		published = published ? published : code->size;
		add(code, fragment_keep_pause);
	}
	return published;
}

static uint32_t emit_tested_record(struct code *code, const struct probe_spec *probe,
				   uint32_t depth)
{
	add(code, fragment_load_target);
	uint32_t first = code->size;
	for (size_t i = 0; i < probe->range_count; i++) {
		add(code, fragment_range_start);
		code_aim(code, code->size, code->size, probe->ranges[i].start);
		add_with(code, fragment_range_size, probe->ranges[i].size);
		code_branch(code, CONDITION_BELOW, code_here(code));
	}
	uint32_t each = (code->size - first) / probe->range_count;
	uint32_t published = emit_record(code, probe, depth);
	for (size_t i = 1; i <= probe->range_count; i++)
		code_aim(code, first + i * each, first + i * each, code_here(code));
	return published;
}

static uint32_t compose(struct code *code, const struct probe_spec *probe)
{
	uint32_t depth = 16;
	if (probe->care & CARE_RED_ZONE) {
		add(code, fragment_skip_red_zone);
		depth += RED_ZONE_BYTES;
	}
	if (probe->range_count) {
		probe->emit_push(code, probe->context);
		depth += 8;
	}
	add(code, fragment_save);
	if (probe->care & CARE_FLAGS) {
		add(code, fragment_save_flags);
		depth += 8;
	}

	uint32_t published = UINT32_MAX;
	if (probe->notifies)
		code_transfer(code, OPCODE_CALL, probe->routines + fragment_wait_for_room[0]);
	else if (probe->range_count)
		published = emit_tested_record(code, probe, depth);
	else
		published = emit_record(code, probe, depth);

	if (probe->care & CARE_FLAGS)
		add(code, fragment_restore_flags);
	add(code, fragment_restore);
	if (probe->range_count)
		add(code, fragment_drop_target);
	else if (probe->care & CARE_RED_ZONE)
		add(code, fragment_unskip_red_zone);
	return published;
}

// Nearly all probes are one of these, but for their site.
struct probe_model {
	uint8_t bytes[PROBE_RING_BYTES + PROBE_CARE_BYTES];
	uint32_t size, published;
};

static void *compose_models(void *unused)
{
	static struct probe_model models[(CARE_FLAGS | CARE_RED_ZONE) + 1];
	for (size_t care = 0; care < G_N_ELEMENTS(models); care++) {
		struct code code = { .bytes = models[care].bytes };
		models[care].published =
			compose(&code, &(struct probe_spec){ .care = care, .to_ring = true });
		models[care].size = code.size;
	}
	return models;
}

uint32_t probe_emit(struct code *code, const struct probe_spec *probe)
{
	if (!probe->to_ring || probe->to_watch || probe->lossless || probe->range_count)
		return compose(code, probe);
	static GOnce once = G_ONCE_INIT;
	const struct probe_model *models = g_once(&once, compose_models, NULL);
	const struct probe_model *model = &models[probe->care & (CARE_FLAGS | CARE_RED_ZONE)];
	uint32_t published = code->size + model->published;
	code_add(code, model->bytes, model->size);
	code_set_word(code, published - fragment_ring_publish[0], probe->site);
	return published;
}
