#include "sample/frames.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>

#include "base/io.h"
#include "symbols/address_names.h"
#include "target/proc.h"

struct frame_place {
	enum place_kind kind;
	uint32_t number;
	GHashTable *frames; // From an address to its frame's number, plus one.
	struct module *module;
	char *path; // Of an unreadable file, or of a perf map.
	char *reason; // Why it is unreadable.
	int folder_fd; // Keeps the /tmp of a container within reach once that has ended.
};

struct frame {
	struct frame_place *place;
	uint64_t address;
};

struct sample_frames {
	GPtrArray *places;
	GHashTable *place_of_module, *place_of_path;
	GArray *frames;
	struct frame_place *marks, *kernel;
	GThread *kernel_reader; // The kernel takes long to list its symbols.
	struct address_names *kernel_names;
};

static struct frame_place *place_add(struct sample_frames *frames, enum place_kind kind)
{
	struct frame_place *place = g_new(struct frame_place, 1);
	*place = (struct frame_place){ .kind = kind,
				       .number = frames->places->len,
				       .frames = g_hash_table_new(NULL, NULL),
				       .folder_fd = -1 };
	g_ptr_array_add(frames->places, place);
	return place;
}

static void place_free(void *data)
{
	struct frame_place *place = data;
	g_hash_table_unref(place->frames);
	module_unref(place->module);
	g_free(place->path);
	g_free(place->reason);
	fd_close(&place->folder_fd);
	g_free(place);
}

struct sample_frames *frames_new(void)
{
	struct sample_frames *frames = g_new0(struct sample_frames, 1);
	frames->places = g_ptr_array_new_with_free_func(place_free);
	frames->place_of_module = g_hash_table_new(NULL, NULL);
	frames->place_of_path = g_hash_table_new(g_str_hash, g_str_equal);
	frames->frames = g_array_new(false, false, sizeof(struct frame));
	frames->marks = place_add(frames, PLACE_MARK);
	frames->kernel = place_add(frames, PLACE_KERNEL);
	return frames;
}

static const struct address_names *kernel_names(struct sample_frames *frames)
{
	if (frames->kernel_reader)
		frames->kernel_names = g_thread_join(g_steal_pointer(&frames->kernel_reader));
	return frames->kernel_names;
}

void frames_free(struct sample_frames *frames)
{
	if (!frames)
		return;
	kernel_names(frames);
	address_names_free(frames->kernel_names);
	g_hash_table_unref(frames->place_of_module);
	g_hash_table_unref(frames->place_of_path);
	g_ptr_array_unref(frames->places);
	g_array_unref(frames->frames);
	g_free(frames);
}

struct frame_place *frames_module(struct sample_frames *frames, struct module *module)
{
	struct frame_place *place = g_hash_table_lookup(frames->place_of_module, module);
	if (!place) {
		place = place_add(frames, PLACE_MODULE);
		place->module = module_ref(module);
		g_hash_table_insert(frames->place_of_module, module, place);
	}
	return place;
}

struct frame_place *frames_unreadable(struct sample_frames *frames, const char *path,
				      const char *reason)
{
	struct frame_place *place = g_hash_table_lookup(frames->place_of_path, path);
	if (!place) {
		place = place_add(frames, PLACE_UNREADABLE);
		place->path = g_strdup(path);
		place->reason = g_strdup(reason);
		g_hash_table_insert(frames->place_of_path, place->path, place);
	}
	return place;
}

struct frame_place *frames_generated(struct sample_frames *frames, pid_t pid)
{
	struct frame_place *place = place_add(frames, PLACE_GENERATED);
	place->path = perf_map_path(proc_live_id(pid));
	g_autofree char *folder = g_path_get_dirname(place->path);
	if (g_str_has_prefix(folder, "/proc/"))
		place->folder_fd = open(folder, O_PATH | O_CLOEXEC);
	return place;
}

uint32_t frames_add(struct sample_frames *frames, struct frame_place *place, uint64_t address)
{
	size_t known =
		GPOINTER_TO_SIZE(g_hash_table_lookup(place->frames, GSIZE_TO_POINTER(address)));
	if (known)
		return known - 1;
	struct frame frame = { place, address };
	g_array_append_val(frames->frames, frame);
	g_hash_table_insert(place->frames, GSIZE_TO_POINTER(address),
			    GSIZE_TO_POINTER(frames->frames->len));
	return frames->frames->len - 1;
}

uint32_t frames_mark(struct sample_frames *frames, enum frame_mark mark)
{
	return frames_add(frames, frames->marks, mark);
}

static void *read_kernel_names(void *unused)
{
	return kallsyms_load("/proc/kallsyms", NULL);
}

uint32_t frames_kernel(struct sample_frames *frames, uint64_t address)
{
	if (!g_hash_table_size(frames->kernel->frames)) {
		// The signals of this process are for its main thread.
		sigset_t all, before;
		sigfillset(&all);
		pthread_sigmask(SIG_SETMASK, &all, &before);
		frames->kernel_reader = g_thread_try_new("kallsyms", read_kernel_names, NULL, NULL);
		pthread_sigmask(SIG_SETMASK, &before, NULL);
	}
	return frames_add(frames, frames->kernel, address);
}

static struct address_names *read_perf_map(const struct frame_place *place, GString *bytes)
{
	g_autofree char *path = place->folder_fd < 0 ?
					g_strdup(place->path) :
					g_strdup_printf("/proc/self/fd/%d%s", place->folder_fd,
							strrchr(place->path, '/'));
	g_autoptr(GError) error = NULL;
	struct address_names *names = perf_map_load(path, &error);
	g_autofree char *warning = names ? perf_map_complaint(names, place->path) : NULL;
	if (warning || (error && !error_is(error, ERROR_GONE)))
		layout_text_record(bytes, TAG_WARNING, warning ? warning : error->message);
	return names;
}

static bool save_place(const struct frame_place *place, const char *directory, GString *bytes,
		       GError **error)
{
	g_autofree char *text = NULL;
	if (place->module && g_hash_table_size(place->frames)) {
		g_autoptr(json_t) saved = module_save(place->module, directory, error);
		if (!saved)
			return false;
		text = json_dumps(saved, JSON_COMPACT);
	}
	size_t begin = layout_begin(bytes, TAG_PLACE);
	layout_number(bytes, place->kind);
	layout_text(bytes, text ? text : "");
	layout_end(bytes, begin);
	if (place->reason) {
		g_autofree char *warning =
			g_strconcat("some samples have no names or callers: ", place->reason, NULL);
		layout_text_record(bytes, TAG_WARNING, warning);
	}
	return true;
}

struct namer {
	GString *bytes;
	GHashTable *numbers; // From whatever identifies a function to its number, plus one.
	uint32_t count;
};

// Returns the function's number. One without a `key` is not shared.
static uint32_t save_function(struct namer *namer, const void *key, const char *name,
			      const char *symbol, const char *module)
{
	size_t known = GPOINTER_TO_SIZE(g_hash_table_lookup(namer->numbers, key));
	if (known)
		return known - 1;
	size_t begin = layout_begin(namer->bytes, TAG_FUNCTION);
	layout_text(namer->bytes, name);
	layout_text(namer->bytes, symbol && symbol != name ? symbol : "");
	layout_text(namer->bytes, module);
	layout_end(namer->bytes, begin);
	if (key)
		g_hash_table_insert(namer->numbers, (void *)key,
				    GSIZE_TO_POINTER(namer->count + 1));
	return namer->count++;
}

static uint32_t name_in_file(struct namer *namer, const struct frame *frame)
{
	struct module *module = frame->place->module;
	const struct module_function *function =
		module ? module_function_at(module, frame->address) : NULL;
	if (function)
		return save_function(namer, function, module_function_name(module, function),
				     function->symbol, module_info(module)->name);
	if (module && module_is_start(module, frame->address))
		return save_function(namer, module, "_start", NULL, module_info(module)->name);
	g_autofree char *file =
		g_path_get_basename(module ? module_info(module)->name : frame->place->path);
	g_autofree char *name = g_strdup_printf("%s+0x%" PRIx64, file, frame->address);
	return save_function(namer, NULL, name, NULL, file);
}

static uint32_t name_frame(struct namer *namer, const struct frame *frame,
			   const struct address_names *names)
{
	static const char *const marks[] = { [MARK_TRUNCATED] = "[truncated]",
					     [MARK_UNKNOWN] = "[unknown]",
					     [MARK_EXEC] = "[exec]" };
	const struct address_name *found = names ? address_names_find(names, frame->address) : NULL;
	if (found)
		return save_function(namer, found, found->name, NULL, found->module);
	switch (frame->place->kind) {
	case PLACE_MARK:
		return save_function(namer, NULL, marks[frame->address], NULL, "");
	case PLACE_KERNEL:
		return save_function(namer, frame->place, "[kernel]", NULL, "[kernel]");
	case PLACE_GENERATED:
		return save_function(namer, frame->place, "[generated code]", NULL, "[jit]");
	case PLACE_MODULE:
	case PLACE_UNREADABLE:
		break;
	}
	return name_in_file(namer, frame);
}

bool frames_save(struct sample_frames *frames, const char *directory, GString *bytes,
		 GError **error)
{
	g_autoptr(GPtrArray) perf_maps =
		g_ptr_array_new_with_free_func((GDestroyNotify)address_names_free);
	for (size_t i = 0; i < frames->places->len; i++) {
		const struct frame_place *place = frames->places->pdata[i];
		if (!save_place(place, directory, bytes, error))
			return false;
		g_ptr_array_add(perf_maps, place->kind == PLACE_GENERATED ?
						   read_perf_map(place, bytes) :
						   NULL);
	}
	g_autoptr(GHashTable) numbers = g_hash_table_new(NULL, NULL);
	struct namer namer = { bytes, numbers, 0 };
	for (size_t i = 0; i < frames->frames->len; i++) {
		const struct frame *frame = &g_array_index(frames->frames, struct frame, i);
		uint32_t function = name_frame(&namer, frame,
					       frame->place == frames->kernel ?
						       kernel_names(frames) :
						       perf_maps->pdata[frame->place->number]);
		size_t begin = layout_begin(bytes, TAG_FRAME);
		layout_number(bytes, frame->place->number);
		layout_number(bytes, frame->address);
		layout_number(bytes, function);
		layout_end(bytes, begin);
	}
	return true;
}
