// SchedViz rejects a file whose folder has no earlier entry, an unknown key in the metadata, and an
// unknown file in any of its folders. The pages go last, so that a cut archive still has formats.
#include "sched/archive_pack.h"

#include <archive.h>
#include <archive_entry.h>

#include "sched/archive_notes.h"
#include "sched/bgzf.h"
#include "sched/topology.h"

struct packing {
	struct archive *archive;
	struct outfile *file;
	struct bgzf_packer *packer;
	GHashTable *folders;
	int64_t running; // On the CPU in hand, or -1 before its first switch.
	uint64_t broken_links;
	GError *error; // After the first, nothing more is written.
};

static la_ssize_t write_out(struct archive *archive, void *data, const void *bytes, size_t size)
{
	struct packing *packing = data;
	if (!packing->error && packing->packer)
		bgzf_packer_write(packing->packer, bytes, size, &packing->error);
	else if (!packing->error)
		outfile_write(packing->file, bytes, size, &packing->error);
	return size;
}

static void check(struct packing *packing, la_ssize_t status)
{
	if (status < ARCHIVE_WARN && !packing->error)
		g_set_error(&packing->error, REARVIEW_ERROR, ERROR_FAILED, "cannot write %s: %s",
			    outfile_name(packing->file), archive_error_string(packing->archive));
}

static void add_entry(struct packing *packing, const char *path, bool is_folder, uint64_t size)
{
	g_autofree char *folder = g_path_get_dirname(path);
	if (!g_str_equal(folder, ".") && g_hash_table_add(packing->folders, g_strdup(folder)))
		add_entry(packing, folder, true, 0);
	struct archive_entry *entry = archive_entry_new();
	archive_entry_set_pathname(entry, path);
	archive_entry_set_mode(entry, is_folder ? AE_IFDIR | 0755 : AE_IFREG | 0644);
	archive_entry_set_size(entry, size);
	archive_entry_set_mtime(entry, g_get_real_time() / G_USEC_PER_SEC, 0);
	check(packing, archive_write_header(packing->archive, entry));
	archive_entry_free(entry);
}

static void add_text(struct packing *packing, const char *path, const char *text)
{
	add_entry(packing, path, false, strlen(text));
	check(packing, archive_write_data(packing->archive, text, strlen(text)));
}

static void add_topology(struct packing *packing, const json_t *topology)
{
	size_t i;
	const json_t *entry;
	json_array_foreach(topology, i, entry) {
		for (const char *const *name = topology_file_names; *name; name++) {
			g_autofree char *path = g_strdup_printf(
				"topology/node%lld/cpu%lld/topology/%s",
				json_integer_value(json_object_get(entry, "node")),
				json_integer_value(json_object_get(entry, "cpu")), *name);
			g_autofree char *text = topology_file_text(topology, entry, *name);
			add_text(packing, path, text);
		}
	}
}

// The kernel cuts names at 15 bytes, in the middle of a character if need be, and SchedViz rejects
// an archive for one such name.
static inline void mend_name(const struct format_field *field, uint8_t *record)
{
	uint64_t words[2];
	if (field->kind != FIELD_TEXT || field->size != sizeof(words))
		return;
	char *name = (char *)record + field->offset;
	memcpy(words, name, sizeof(words));
	if (G_LIKELY(!((words[0] | words[1]) & UINT64_C(0x8080808080808080))))
		return;
	for (const char *bad; !g_utf8_validate_len(name, strnlen(name, sizeof(words)), &bad);)
		name[bad - name] = '?';
}

static inline void follow_switch(struct packing *packing, const struct record_layout *layout,
				 const uint8_t *record)
{
	packing->broken_links += packing->running >= 0 &&
				 packing->running != format_field_number(&layout->tid, record);
	packing->running = format_field_number(&layout->next_tid, record);
}

static void check_records(struct packing *packing, const struct capture *capture, uint8_t *pages,
			  size_t size)
{
	for (size_t at = 0; at + capture->layout.size <= size; at += capture->layout.size) {
		struct ftrace_page page =
			ftrace_page_open(&capture->layout, pages + at, capture->layout.size);
		size_t length;
		for (const uint8_t *record; (record = ftrace_page_next(&page, &length));) {
			const struct known_event *known =
				format_set_find(&capture->formats, record, length);
			if (!known || length < known->layout.least_size)
				continue;
			mend_name(&known->layout.name, pages + (record - pages));
			mend_name(&known->layout.next_name, pages + (record - pages));
			if (known->layout.kind == RECORD_SWITCH)
				follow_switch(packing, &known->layout, record);
		}
	}
}

static void add_pages(struct packing *packing, struct capture *capture, uint32_t number)
{
	const struct capture_cpu *cpu = capture_cpu(capture, number);
	if (!cpu->pages)
		return;
	g_autofree char *path = g_strdup_printf("traces/cpu%u", number);
	add_entry(packing, path, false, cpu->size);
	packing->running = -1;
	g_autoptr(GByteArray) copy = g_byte_array_new();
	const uint8_t *data;
	size_t size;
	while (!packing->error && cpu->pages->next(cpu->pages, &data, &size, &packing->error) &&
	       size) {
		g_byte_array_append(g_byte_array_set_size(copy, 0), data, size);
		check_records(packing, capture, copy->data, size);
		check(packing, archive_write_data(packing->archive, copy->data, size));
	}
}

static void add_all(struct packing *packing, struct capture *capture,
		    const struct archive_extras *extras)
{
	add_text(packing, "metadata.textproto", "trace_type: FTRACE\nrecorder: \"rearview\"\n");
	g_autoptr(json_t) notes = archive_notes_of(capture);
	json_object_set(notes, "notes", (json_t *)extras->notes);
	g_autofree char *text = json_dumps(notes, JSON_COMPACT);
	add_text(packing, "rearview/recording.json", text);
	g_autofree char *pids = archive_pids_of(capture);
	add_text(packing, "rearview/pids", pids);
	g_autoptr(GList) paths =
		g_list_sort(g_hash_table_get_keys(extras->texts), (GCompareFunc)strcmp);
	for (const GList *path = paths; path; path = path->next)
		add_text(packing, path->data, g_hash_table_lookup(extras->texts, path->data));
	add_topology(packing, extras->topology);
	for (uint32_t cpu = 0; cpu < capture->cpus->len; cpu++)
		add_pages(packing, capture, cpu);
}

bool archive_pack(struct capture *capture, const struct archive_extras *extras, bool compress,
		  struct outfile *file, uint64_t *broken_links, GError **error)
{
	g_autoptr(bgzf_packer_t) packer = compress ? bgzf_packer_new(file) : NULL;
	g_autoptr(GHashTable) folders =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	struct packing packing = { archive_write_new(), file, packer, folders, .error = NULL };
	archive_write_set_format_pax_restricted(packing.archive);
	archive_write_set_bytes_per_block(packing.archive, 0);
	check(&packing, archive_write_open(packing.archive, &packing, NULL, write_out, NULL));
	add_all(&packing, capture, extras);
	check(&packing, archive_write_close(packing.archive));
	archive_write_free(packing.archive);
	*broken_links = packing.broken_links;
	if (packing.error) {
		g_propagate_error(error, packing.error);
		return false;
	}
	return !packer || bgzf_packer_finish(packer, error);
}
