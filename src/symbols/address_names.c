#include "symbols/address_names.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/text.h"
#include "symbols/address_table.h"

enum {
	MOST_FILE_BYTES = 1 << 30,
	MOST_KERNEL_FUNCTION_BYTES = 1 << 20
};

struct entry {
	struct address_name name;
	size_t line; // Decides between entries that overlap.
	uint64_t reach; // The furthest end of this and all earlier entries.
};

struct address_names {
	char *text; // Holds the strings.
	GArray *entries;
	size_t bad_lines, first_bad_line;
};

static bool take_hex(char **text, uint64_t *number)
{
	char *end;
	if (!g_ascii_isxdigit(**text))
		return false;
	*number = g_ascii_strtoull(*text, &end, 16);
	*text = end + strspn(end, " \t");
	return *text > end;
}

static bool perf_map_line(char *line, struct address_name *name)
{
	uint64_t size;
	if (!take_hex(&line, &name->start) || !take_hex(&line, &size))
		return false;
	name->end = name->start + size;
	name->name = line;
	name->module = "[jit]";
	return name->end >= name->start;
}

// Leaves the end at the start for what is not code.
static bool kallsyms_line(char *line, struct address_name *name)
{
	if (!take_hex(&line, &name->start) || !line[0] || line[1] != ' ')
		return false;
	bool is_code = name->start && strchr("tTwW", line[0]);
	name->end = name->start + (is_code ? MIN(MOST_KERNEL_FUNCTION_BYTES, ~name->start) : 0);
	name->name = line + 2;
	char *module = strpbrk(line + 2, " \t");
	if (module)
		*module++ = '\0';
	name->module = module ? g_strchug(module) : "[kernel]";
	return true;
}

static struct address_names *parse_lines(const char *text, size_t size,
					 bool (*parse)(char *line, struct address_name *name))
{
	struct address_names *names = g_new0(struct address_names, 1);
	names->entries = g_array_new(false, false, sizeof(struct entry));
	names->text = g_malloc(size + 1);
	memcpy(names->text, text, size);
	char *end = names->text + size;
	*end = '\0';
	char *line = names->text + text_mark_length(text, size);
	for (size_t number = 1; line < end; number++) {
		size_t next;
		line[text_line_length(line, end - line, &next)] = '\0';
		g_strstrip(line);
		struct entry entry = { .line = number };
		if (parse(line, &entry.name))
			g_array_append_val(names->entries, entry);
		else if (*line && !names->bad_lines++)
			names->first_bad_line = number;
		line += next;
	}
	address_table_sort(names->entries);
	return names;
}

static struct address_names *with_reach(struct address_names *names)
{
	uint64_t reach = 0;
	for (size_t i = 0; i < names->entries->len; i++) {
		struct entry *entry = &g_array_index(names->entries, struct entry, i);
		entry->reach = reach = MAX(reach, entry->name.end);
	}
	return names;
}

struct address_names *perf_map_parse(const char *text, size_t size)
{
	return with_reach(parse_lines(text, size, perf_map_line));
}

struct address_names *kallsyms_parse(const char *text, size_t size)
{
	// A symbol reaches to the next address, and of those at one address the last is kept.
	struct address_names *names = parse_lines(text, size, kallsyms_line);
	uint64_t next = UINT64_MAX;
	for (size_t i = names->entries->len; i--;) {
		struct address_name *name = &g_array_index(names->entries, struct entry, i).name;
		name->end = MIN(name->end, next);
		if (i &&
		    name->start != g_array_index(names->entries, struct entry, i - 1).name.start)
			next = name->start;
	}
	return with_reach(names);
}

static struct address_names *load(const char *path,
				  struct address_names *(*parse)(const char *text, size_t size),
				  GError **error)
{
	// Anybody can put anything in /tmp: a pipe must not block, nor a device be read for ever.
	g_auto(scoped_fd) fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	struct stat status;
	if (fd < 0 || fstat(fd, &status) < 0) {
		error_set_errno(error, "cannot open %s", path);
		return NULL;
	}
	g_autoptr(GString) text = g_string_new(NULL);
	for (;;) {
		if (!S_ISREG(status.st_mode) ||
		    MAX((size_t)status.st_size, text->len) > MOST_FILE_BYTES) {
			g_set_error(error, REARVIEW_ERROR, ERROR_UNSUPPORTED,
				    "%s is not a regular file of at most 1G", path);
			return NULL;
		}
		char chunk[1 << 16];
		ssize_t count = fd_read(fd, chunk, sizeof(chunk), path, error);
		if (count <= 0)
			return count < 0 ? NULL : parse(text->str, text->len);
		g_string_append_len(text, chunk, count);
	}
}

struct address_names *perf_map_load(const char *path, GError **error)
{
	return load(path, perf_map_parse, error);
}

struct address_names *kallsyms_load(const char *path, GError **error)
{
	return load(path, kallsyms_parse, error);
}

void address_names_free(struct address_names *names)
{
	if (!names)
		return;
	g_array_unref(names->entries);
	g_free(names->text);
	g_free(names);
}

char *perf_map_path(pid_t pid)
{
	// The last number of NStgid is the pid in the innermost namespace.
	long own_pid = pid;
	g_autofree char *status = file_text("/proc/%d/status", pid);
	char *line = status ? strstr(status, "\nNStgid:") : NULL;
	if (line) {
		*strchrnul(line + 1, '\n') = '\0';
		const char *last = strrchr(line, '\t');
		if (last)
			own_pid = strtol(last, NULL, 10);
	}
	g_autofree char *folder = g_strdup_printf("/proc/%d/root/tmp", pid);
	struct stat theirs, ours;
	bool differs = stat(folder, &theirs) == 0 &&
		       (stat("/tmp", &ours) < 0 || theirs.st_dev != ours.st_dev ||
			theirs.st_ino != ours.st_ino);
	return g_strdup_printf("%s/perf-%ld.map", differs ? folder : "/tmp", own_pid);
}

const struct address_name *address_names_find(const struct address_names *names, uint64_t address)
{
	const struct entry *best = NULL;
	for (size_t rank = address_table_rank(names->entries, address); rank; rank--) {
		const struct entry *entry = &g_array_index(names->entries, struct entry, rank - 1);
		if (entry->reach <= address)
			break;
		if (address < entry->name.end && (!best || entry->line > best->line))
			best = entry;
	}
	return best ? &best->name : NULL;
}

char *perf_map_complaint(const struct address_names *names, const char *path)
{
	if (!names->bad_lines)
		return NULL;
	return g_strdup_printf(
		"%s: skipped %zu malformed line%s, the first at line %zu; each must be START SIZE NAME, with the numbers in hexadecimal",
		path, names->bad_lines, names->bad_lines == 1 ? "" : "s", names->first_bad_line);
}
