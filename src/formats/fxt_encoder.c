#include "formats/fxt_encoder.h"

#include <string.h>

#include "base/clock.h"

enum {
	FUNCTION_SLOTS = (FXT_STRINGS - FXT_FIRST_FREE_STRING) / 2, // A name and a category each.
	MOST_OBJECT_NAME_BYTES = 1000,
};

static const char *const fixed_names[FXT_NAME_COUNT] = {
	[FXT_NAME_LAYOUT] = FXT_LAYOUT_NAME,	   [FXT_NAME_PART] = "rearview.part",
	[FXT_NAME_FUNCTION] = "rearview.function", [FXT_NAME_THREAD] = "rearview.thread",
	[FXT_NAME_PROCESS] = "rearview.process",   [FXT_NAME_STACKS] = "rearview.stacks",
	[FXT_NAME_NAME] = "rearview.name",	   [FXT_NAME_BINDING] = "rearview.binding",
	[FXT_NAME_EVENT] = "rearview.event",	   [FXT_NAME_NOTES] = "rearview.notes",
	[FXT_NAME_FINISH] = "rearview.finish",	   [FXT_NAME_INFERRED] = "inferred",
	[FXT_NAME_ESTIMATED] = "estimated",	   [FXT_NAME_UNFINISHED] = "unfinished",
	[FXT_NAME_CONTINUED] = "continued",	   [FXT_NAME_SAMPLED] = "sampled",
	[FXT_NAME_OFF_CPU] = "(off CPU)",	   [FXT_NAME_SCHEDULER] = "rearview.scheduler",
};

static bool pass_on(struct fxt_encoder *encoder, bool (*step)(struct spool *, GError **),
		    GError **error)
{
	struct block *block = &encoder->spool.block;
	block->size = encoder->count * FXT_WORD;
	bool passed = step(&encoder->spool, error);
	encoder->words = block->data;
	encoder->count = block->size / FXT_WORD;
	return passed;
}

bool fxt_send(struct fxt_encoder *encoder, GError **error)
{
	return pass_on(encoder, spool_send, error);
}

bool fxt_flush(struct fxt_encoder *encoder, GError **error)
{
	return pass_on(encoder, spool_flush, error);
}

uint64_t *fxt_room(struct fxt_encoder *encoder, size_t count)
{
	struct block *block = &encoder->spool.block;
	if (G_UNLIKELY(encoder->count + count > block->capacity / FXT_WORD)) {
		block->size = encoder->count * FXT_WORD;
		block_room(block, count * FXT_WORD);
		encoder->words = block->data;
	}
	return encoder->words + encoder->count;
}

void fxt_put(struct fxt_encoder *encoder, uint64_t word)
{
	*fxt_room(encoder, 1) = word;
	encoder->count++;
}

static void put_bytes(struct fxt_encoder *encoder, const void *data, size_t size)
{
	if (!size)
		return;
	size_t count = (size + FXT_WORD - 1) / FXT_WORD;
	uint64_t *words = fxt_room(encoder, count);
	words[count - 1] = 0;
	memcpy(words, data, size);
	encoder->count += count;
}

size_t fxt_open(struct fxt_encoder *encoder, uint64_t header)
{
	fxt_put(encoder, header);
	return encoder->count - 1;
}

void fxt_close(struct fxt_encoder *encoder, size_t start)
{
	g_assert(encoder->count - start <= FXT_MOST_WORDS);
	encoder->words[start] |= (encoder->count - start) << 4;
}

uint64_t fxt_put_text(struct fxt_encoder *encoder, const char *text, size_t most)
{
	g_autofree char *valid = text_valid(text);
	size_t size = strlen(valid);
	if (size > most)
		size = g_utf8_prev_char(valid + most + 1) - valid;
	put_bytes(encoder, valid, size);
	return size ? FXT_STRINGS | size : 0;
}

static void put_string(struct fxt_encoder *encoder, uint64_t index, const char *text)
{
	size_t start = fxt_open(encoder, FXT_STRING | index << 16);
	uint64_t size = fxt_put_text(encoder, text, FXT_MOST_STRING_BYTES) % FXT_STRINGS;
	encoder->words[start] |= size << 32;
	fxt_close(encoder, start);
}

static void put_blob(struct fxt_encoder *encoder, uint64_t type, uint64_t name, const void *data,
		     uint64_t size)
{
	size_t start = fxt_open(encoder, FXT_BLOB | name << 16 | size << 32 | type << 48);
	put_bytes(encoder, data, size);
	fxt_close(encoder, start);
}

void fxt_put_blob(struct fxt_encoder *encoder, enum fxt_name name, const void *data, size_t size)
{
	const char *rest = data;
	for (; size > FXT_MOST_BLOB_BYTES; size -= FXT_MOST_BLOB_BYTES) {
		put_blob(encoder, FXT_BLOB_RAW, FXT_NAME_PART, rest, FXT_MOST_BLOB_BYTES);
		rest += FXT_MOST_BLOB_BYTES;
	}
	put_blob(encoder, FXT_BLOB_RAW, name, rest, size);
}

void fxt_put_perfetto_blob(struct fxt_encoder *encoder, const void *data, size_t size)
{
	put_blob(encoder, FXT_BLOB_PERFETTO, 0, data, size);
}

void fxt_encoder_init(struct fxt_encoder *encoder, const struct trace *trace, struct outfile *file)
{
	*encoder = (struct fxt_encoder){
		.trace = trace,
		.function_bits = g_array_new(false, true, sizeof(uint64_t)),
		.thread_bits = g_array_new(false, true, sizeof(uint64_t)),
		.shown_pids = g_array_new(false, true, sizeof(int32_t)),
		.string_owners = g_array_new(false, false, sizeof(uint32_t)),
		.thread_owners = g_array_new(false, false, sizeof(uint32_t)),
	};
	spool_init(&encoder->spool, file);
	fxt_put(encoder, FXT_MAGIC);
	fxt_put(encoder, fxt_header(FXT_INITIALIZATION, 2));
	fxt_put(encoder, NS_PER_S);
	for (size_t i = 1; i < FXT_NAME_COUNT; i++)
		put_string(encoder, i, fixed_names[i]);
	fxt_put_blob(encoder, FXT_NAME_LAYOUT, &(uint32_t){ FXT_LAYOUT_VERSION }, sizeof(uint32_t));
}

void fxt_encoder_clear(struct fxt_encoder *encoder)
{
	spool_clear(&encoder->spool);
	g_array_unref(encoder->function_bits);
	g_array_unref(encoder->thread_bits);
	g_array_unref(encoder->shown_pids);
	g_array_unref(encoder->string_owners);
	g_array_unref(encoder->thread_owners);
}

static uint64_t *bits_of(GArray *bits, uint32_t id)
{
	if (id >= bits->len)
		g_array_set_size(bits, id + 1);
	return &g_array_index(bits, uint64_t, id);
}

// Gives `slot` to `id`, and takes it from its previous owner.
static void take_slot(GArray *owners, GArray *bits, size_t slot, uint32_t id)
{
	if (slot < owners->len)
		*bits_of(bits, g_array_index(owners, uint32_t, slot)) = 0;
	else
		g_array_set_size(owners, slot + 1);
	g_array_index(owners, uint32_t, slot) = id;
}

static char *category_of(const struct trace_function *function)
{
	GString *text = g_string_new(function->module);
	if (*function->file)
		g_string_append_printf(text, "%s%s", text->len ? " " : "", function->file);
	if (*function->file && function->line)
		g_string_append_printf(text, ":%u", function->line);
	return g_string_free(text, false);
}

uint64_t fxt_function_bits(struct fxt_encoder *encoder, uint32_t function)
{
	uint64_t bits = *bits_of(encoder->function_bits, function);
	if (bits)
		return bits;
	size_t slot = encoder->functions_bound++ % FUNCTION_SLOTS;
	take_slot(encoder->string_owners, encoder->function_bits, slot, function);
	uint64_t name = FXT_FIRST_FREE_STRING + 2 * slot, category = name + 1;
	const struct trace_function *entry = trace_function(encoder->trace, function);
	g_autofree char *place = category_of(entry);
	put_string(encoder, name, entry->name);
	put_string(encoder, category, place);
	uint32_t binding[] = { name, function };
	fxt_put_blob(encoder, FXT_NAME_BINDING, binding, sizeof(binding));
	return *bits_of(encoder->function_bits, function) = category << 32 | name << 48;
}

static void put_object(struct fxt_encoder *encoder, uint64_t type, uint32_t id, uint32_t pid,
		       const char *name)
{
	uint64_t arg_count = type == FXT_OBJECT_THREAD;
	size_t start = fxt_open(encoder, FXT_KERNEL_OBJECT | type << 16 | arg_count << 40);
	fxt_put(encoder, id);
	uint64_t reference = fxt_put_text(encoder, name, MOST_OBJECT_NAME_BYTES);
	encoder->words[start] |= reference << 24;
	if (arg_count) {
		size_t arg = fxt_open(encoder, FXT_ARG_KOID);
		reference = fxt_put_text(encoder, "process", MOST_OBJECT_NAME_BYTES);
		encoder->words[arg] |= reference << 16;
		fxt_put(encoder, pid);
		fxt_close(encoder, arg);
	}
	fxt_close(encoder, start);
}

// Perfetto keeps process 0 for the idle task.
static uint32_t shown_pid(struct fxt_encoder *encoder, uint32_t thread)
{
	if (thread >= encoder->shown_pids->len)
		g_array_set_size(encoder->shown_pids, thread + 1);
	int32_t *pid = &g_array_index(encoder->shown_pids, int32_t, thread);
	const struct trace_thread *entry = trace_thread(encoder->trace, thread);
	if (!*pid)
		*pid = entry->pid ? entry->pid : entry->tid;
	return *pid;
}

void fxt_name_thread(struct fxt_encoder *encoder, uint32_t thread)
{
	const struct trace_thread *entry = trace_thread(encoder->trace, thread);
	uint32_t pid = shown_pid(encoder, thread);
	put_object(encoder, FXT_OBJECT_PROCESS, pid, pid, trace_process_name(encoder->trace, pid));
	put_object(encoder, FXT_OBJECT_THREAD, entry->tid, pid, entry->name);
}

void fxt_name_own_thread(struct fxt_encoder *encoder, int32_t tid, const char *name)
{
	if (!encoder->own_process_named)
		put_object(encoder, FXT_OBJECT_PROCESS, FXT_OWN_PID, FXT_OWN_PID, "(whole trace)");
	encoder->own_process_named = true;
	put_object(encoder, FXT_OBJECT_THREAD, tid, FXT_OWN_PID, name);
}

uint64_t fxt_thread_bits(struct fxt_encoder *encoder, uint32_t thread)
{
	bool is_new = thread >= encoder->shown_pids->len ||
		      !g_array_index(encoder->shown_pids, int32_t, thread);
	uint64_t bits = *bits_of(encoder->thread_bits, thread);
	if (bits)
		return bits;
	if (is_new)
		fxt_name_thread(encoder, thread);
	size_t slot = encoder->threads_bound++ % (FXT_THREADS - 1);
	take_slot(encoder->thread_owners, encoder->thread_bits, slot, thread);
	uint64_t index = slot + 1;
	fxt_put(encoder, fxt_header(FXT_THREAD, 3) | index << 16);
	fxt_put(encoder, shown_pid(encoder, thread));
	fxt_put(encoder, (uint32_t)trace_thread(encoder->trace, thread)->tid);
	return *bits_of(encoder->thread_bits, thread) = index << 24;
}
