#include "symbols/maps.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#include "base/io.h"
#include "symbols/address_table.h"

static void mapping_clear(void *mapping)
{
	g_free(((struct mapping *)mapping)->path);
}

static bool take_number(char **text, unsigned base, char separator, uint64_t *number)
{
	char *end;
	*number = g_ascii_strtoull(*text, &end, base);
	if (end == *text || (*end && *end != separator))
		return false;
	*text = *end ? end + 1 : end;
	return true;
}

static bool mapping_parse(char *line, struct mapping *mapping)
{
	if (!take_number(&line, 16, '-', &mapping->start) ||
	    !take_number(&line, 16, ' ', &mapping->end) || strnlen(line, 5) < 5 ||
	    mapping->end <= mapping->start)
		return false;
	mapping->protection = (line[0] == 'r' ? PROT_READ : 0) | (line[1] == 'w' ? PROT_WRITE : 0) |
			      (line[2] == 'x' ? PROT_EXEC : 0);
	mapping->shared = line[3] == 's';
	line += 5;
	uint64_t high, low;
	if (!take_number(&line, 16, ' ', &mapping->offset) || !take_number(&line, 16, ':', &high) ||
	    !take_number(&line, 16, ' ', &low) || !take_number(&line, 10, ' ', &mapping->inode))
		return false;
	mapping->device = makedev(high, low);
	mapping_set_path(mapping, line + strspn(line, " "));
	return true;
}

void mapping_set_path(struct mapping *mapping, const char *shown)
{
	static const char mark[] = " (deleted)";
	g_autoptr(GString) path = g_string_new(shown);
	mapping->deleted = g_str_has_suffix(shown, mark);
	if (mapping->deleted)
		g_string_truncate(path, path->len - strlen(mark));
	g_string_replace(path, "\\012", "\n", 0);
	mapping->path = g_string_free(g_steal_pointer(&path), false);
}

GArray *maps_parse(const char *text)
{
	GArray *maps = g_array_new(false, false, sizeof(struct mapping));
	g_array_set_clear_func(maps, mapping_clear);
	g_autofree char *copy = g_strdup(text);
	char *rest = NULL;
	for (char *line = strtok_r(copy, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
		struct mapping mapping = { 0 };
		if (mapping_parse(line, &mapping))
			g_array_append_val(maps, mapping);
	}
	address_table_sort(maps);
	return maps;
}

GArray *maps_read(pid_t pid, GError **error)
{
	g_autofree char *text = file_text("/proc/%d/maps", pid);
	if (!text) {
		error_set_errno(error, "cannot read the memory map of process %d", pid);
		return NULL;
	}
	return maps_parse(text);
}

const struct mapping *maps_find(const GArray *maps, uint64_t address)
{
	size_t rank = address_table_rank(maps, address);
	if (!rank || address >= g_array_index(maps, struct mapping, rank - 1).end)
		return NULL;
	return &g_array_index(maps, struct mapping, rank - 1);
}

bool mapping_is_code(const struct mapping *mapping)
{
	// Shared executable memory is generated code, whatever file backs it.
	return (mapping->protection & PROT_EXEC) && !mapping->shared &&
	       (mapping->inode || strcmp(mapping->path, "[vdso]") == 0);
}
