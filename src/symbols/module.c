#include "symbols/module_private.h"

#include <fnmatch.h>
#include <unistd.h>

#include "base/io.h"
#include "symbols/address_table.h"

void *module_lazy(struct module *module, struct lazy *lazy, void *(*load)(struct module *module),
		  GDestroyNotify destroy)
{
	if (g_once_init_enter(&lazy->loaded)) {
		lazy->value = load(module);
		lazy->destroy = destroy;
		g_once_init_leave(&lazy->loaded, true);
	}
	return lazy->value;
}

static void lazy_clear(struct lazy *lazy)
{
	if (lazy->value)
		lazy->destroy(lazy->value);
}

const char *module_keep(struct module *module, const char *text)
{
	lock_for_scope(&module->lock);
	return g_string_chunk_insert_const(module->strings, text);
}

static void list_segments(const struct elf_file *file, struct module_info *info)
{
	GArray *segments = g_array_new(false, false, sizeof(struct module_segment));
	for (size_t i = 0; i < file->header.e_phnum; i++) {
		const Elf64_Phdr *header = &file->segments[i];
		struct module_segment segment = {
			.address = header->p_vaddr,
			.memory_size = header->p_memsz,
			.offset = MIN(header->p_offset, file->size),
			.file_size = header->p_filesz,
			.flags = header->p_flags,
		};
		if (header->p_type == PT_LOAD)
			g_array_append_val(segments, segment);
	}
	address_table_sort(segments);
	info->segment_count = segments->len;
	info->segments = (const void *)g_array_free(segments, false);
}

static void list_libraries(const struct elf_file *file, struct module_info *info)
{
	GPtrArray *needed = g_ptr_array_new();
	uint64_t value;
	if (elf_file_dynamic(file, DT_STRTAB, 0, &value)) {
		struct cursor strings = elf_file_at(file, value);
		for (size_t i = 0; i < 4096 && elf_file_dynamic(file, DT_NEEDED, i, &value); i++)
			g_ptr_array_add(needed, (char *)elf_string(strings, value));
		if (elf_file_dynamic(file, DT_SONAME, 0, &value))
			info->soname = elf_string(strings, value);
	}
	g_ptr_array_add(needed, NULL);
	info->needed = (const char *const *)g_ptr_array_free(needed, false);

	const Elf64_Phdr *interpreter = elf_file_segment(file, PT_INTERP);
	if (interpreter)
		info->interpreter = elf_string(elf_file_at(file, interpreter->p_vaddr), 0);
	const Elf64_Phdr *dynamic = elf_file_segment(file, PT_DYNAMIC);
	info->dynamic = dynamic ? dynamic->p_vaddr : 0;
}

struct module *module_new(struct elf_file *file, const char *path)
{
	struct module *module = g_new0(struct module, 1);
	module->file = file;
	module->root_fd = -1;
	module->references = 1;
	g_mutex_init(&module->lock);
	g_mutex_init(&module->library_lock);
	module->strings = g_string_chunk_new(4096);
	module->aliases = g_ptr_array_new();

	struct module_info *info = &module->info;
	info->path = module_keep(module, path);
	const char *slash = strrchr(info->path, '/');
	info->name = slash ? slash + 1 : info->path;
	info->build_id = file->build_id;
	info->entry = file->header.e_entry;
	info->position_independent = file->header.e_type == ET_DYN;
	info->is_go = elf_file_section(file, ".go.buildinfo") ||
		      elf_file_section(file, ".note.go.buildid") ||
		      elf_file_section(file, ".gopclntab");
	info->is_vdso = strcmp(path, "[vdso]") == 0;
	info->image = file->image;
	info->image_size = file->size;
	list_segments(file, info);
	list_libraries(file, info);
	return module;
}

void module_free(struct module *module)
{
	lazy_clear(&module->debug_info);
	lazy_clear(&module->functions);
	lazy_clear(&module->debug_frame);
	lazy_clear(&module->eh_frame);
	lazy_clear(&module->debug_file);
	elf_file_free(module->file);
	fd_close(&module->root_fd);
	g_free((void *)module->info.segments);
	g_free((void *)module->info.needed);
	g_strfreev(module->debug_dirs);
	g_free(module->symfs);
	g_ptr_array_unref(module->aliases);
	g_string_chunk_free(module->strings);
	g_mutex_clear(&module->lock);
	g_mutex_clear(&module->library_lock);
	g_free(module);
}

void module_set_search(struct module *module, const struct module_search *search)
{
	if (!search)
		return;
	lock_for_scope(&module->lock);
	if (!module->debug_dirs)
		module->debug_dirs = g_strdupv(search->debug_dirs);
	if (!module->symfs)
		module->symfs = g_strdup(search->symfs);
}

const struct module_info *module_info(const struct module *module)
{
	return &module->info;
}

void module_add_alias(struct module *module, const char *alias)
{
	if (!*alias || strcmp(alias, module->info.name) == 0)
		return;
	const char *kept = module_keep(module, alias);
	lock_for_scope(&module->lock);
	if (!g_ptr_array_find(module->aliases, kept, NULL))
		g_ptr_array_add(module->aliases, (char *)kept);
}

bool module_name_matches(const char *glob, const char *name)
{
	if (strcmp(glob, name) == 0 || fnmatch(glob, name, 0) == 0)
		return true;
	// A library may be named without its version, and without `.so`.
	const char *suffix = strstr(name, ".so");
	size_t length = strlen(glob);
	return suffix && length >= (size_t)(suffix - name) && strncmp(glob, name, length) == 0 &&
	       name[length] == '.';
}

bool module_is_named(struct module *module, const char *glob)
{
	const struct module_info *info = &module->info;
	if (strchr(glob, '/')) {
		g_autofree char *real = realpath(glob, NULL);
		if (module_name_matches(real ? real : glob, info->path))
			return true;
	}
	if (module_name_matches(glob, info->name) ||
	    (info->soname && module_name_matches(glob, info->soname)))
		return true;
	lock_for_scope(&module->lock);
	for (size_t i = 0; i < module->aliases->len; i++)
		if (module_name_matches(glob, module->aliases->pdata[i]))
			return true;
	return false;
}

const uint8_t *module_bytes(const struct module *module, uint64_t address, size_t *available)
{
	return elf_file_bytes(module->file, address, available);
}

bool module_bias(const struct module *module, const struct mapping *mapping, uint64_t *bias)
{
	// lld lets segments share a page of the file, so the offset alone does not tell which one
	// is mapped. Code is what an executable mapping is there for.
	uint64_t mapped_end = mapping->offset + (mapping->end - mapping->start);
	const struct module_segment *best = NULL;
	for (size_t i = 0; i < module->info.segment_count; i++) {
		const struct module_segment *segment = &module->info.segments[i];
		if (segment->offset >= mapped_end ||
		    segment->offset + segment->file_size <= mapping->offset)
			continue;
		if (!best || (segment->flags & ~best->flags & PF_X))
			best = segment;
	}
	if (best)
		*bias = (mapping->start - mapping->offset) - (best->address - best->offset);
	return best;
}

bool module_is_start(const struct module *module, uint64_t address)
{
	return module->info.entry && address - module->info.entry < 64;
}

bool module_section(const struct module *module, const char *name, struct module_section *section)
{
	const struct elf_section *found = elf_file_section(module->file, name);
	if (found)
		*section = (struct module_section){ found->address, found->size, found->data };
	return found;
}
