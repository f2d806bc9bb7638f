#include "sched/tar_walk.h"

#include <archive.h>
#include <archive_entry.h>

#include "base/units.h"
#include "sched/bgzf.h"
#include "sched/held_bytes.h"

enum {
	MAGIC_OFFSET = 257,
	HELD_PIECE_BYTES = 1 << 17,
};

struct tar_walk {
	struct archive *archive;
	struct archive_entry *entry;
	struct infile *file;
	GError *error; // From a callback.
	bool opened, ran_dry, cut;
	struct held_total held;

	int fd; // Of a file that is read in place; else -1.
	bool is_bgzf;
	struct bgzf_place place; // At or before the current file's content.
	struct byte_stream *stream;
	uint64_t offset;
	size_t peeked; // Of `file`, if there is no `fd`.
};

bool tar_has_magic(const uint8_t *head, size_t size)
{
	return size >= MAGIC_OFFSET + strlen("ustar") &&
	       memcmp(head + MAGIC_OFFSET, "ustar", strlen("ustar")) == 0;
}

static struct byte_stream *stream_at(struct tar_walk *walk, uint64_t offset, uint64_t size)
{
	if (!walk->is_bgzf)
		return byte_stream_of_file(walk->fd, offset, size);
	bgzf_seek(walk->fd, &walk->place, offset);
	return bgzf_stream(walk->fd, walk->place, offset, size);
}

static la_ssize_t read_more(struct archive *archive, void *data, const void **buffer)
{
	struct tar_walk *walk = data;
	const uint8_t *bytes = NULL;
	size_t size = 0;
	if (walk->error)
		return -1;
	if (walk->fd < 0) {
		infile_skip(walk->file, walk->peeked);
		bytes = infile_peek(walk->file, 1, &size, &walk->error);
		walk->peeked = size;
	} else {
		walk->stream = walk->stream ?: stream_at(walk, walk->offset, UINT64_MAX);
		walk->stream->next(walk->stream, &bytes, &size, &walk->error);
		walk->offset += size;
	}
	*buffer = bytes;
	walk->ran_dry |= !size;
	return walk->error ? -1 : (la_ssize_t)size;
}

static la_int64_t skip(struct archive *archive, void *data, la_int64_t size)
{
	struct tar_walk *walk = data;
	g_clear_pointer(&walk->stream, byte_stream_free);
	walk->offset += size;
	return size;
}

struct tar_walk *tar_walk_new(struct infile *file)
{
	struct tar_walk *walk = g_new0(struct tar_walk, 1);
	walk->file = file;
	walk->fd = infile_stored_fd(file);
	walk->is_bgzf = walk->fd >= 0 && bgzf_is(walk->fd);
	uint8_t head[512] = { 0 };
	if (walk->fd >= 0 && !walk->is_bgzf &&
	    (read_at(walk->fd, head, sizeof(head), 0, NULL) < 0 ||
	     !tar_has_magic(head, sizeof(head))))
		walk->fd = -1;
	walk->archive = archive_read_new();
	archive_read_support_format_tar(walk->archive);
	archive_read_set_format_option(walk->archive, "tar", "mac-ext", NULL);
	return walk;
}

void tar_walk_free(struct tar_walk *walk)
{
	if (!walk)
		return;
	archive_read_free(walk->archive);
	byte_stream_free(walk->stream);
	g_clear_error(&walk->error);
	g_free(walk);
}

// After libarchive has failed: succeeds if the cause is a cut.
static bool forgive_cut(struct tar_walk *walk, GError **error)
{
	if (walk->error) {
		g_propagate_error(error, g_error_copy(walk->error));
		return false;
	}
	walk->cut = walk->ran_dry;
	return walk->cut ||
	       fail_with(error, ERROR_DAMAGED, "the tar archive is damaged (%s); copy it again",
			 archive_error_string(walk->archive) ?: "bad header");
}

bool tar_walk_next(struct tar_walk *walk, struct tar_file *file, GError **error)
{
	*file = (struct tar_file){ 0 };
	if (!walk->opened && archive_read_open2(walk->archive, walk, NULL, read_more,
						walk->fd < 0 ? NULL : skip, NULL) != ARCHIVE_OK)
		return forgive_cut(walk, error);
	walk->opened = true;
	while (!walk->cut && !file->path) {
		int status = archive_read_next_header(walk->archive, &walk->entry);
		if (status == ARCHIVE_EOF && !walk->error) {
			walk->cut = walk->ran_dry;
			break;
		}
		if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
			return forgive_cut(walk, error);
		if (archive_entry_filetype(walk->entry) == AE_IFREG &&
		    !archive_entry_hardlink(walk->entry))
			*file = (struct tar_file){ archive_entry_pathname(walk->entry),
						   MAX(archive_entry_size(walk->entry), 0) };
	}
	return true;
}

bool tar_walk_is_cut(const struct tar_walk *walk)
{
	return walk->cut;
}

// Returns how many bytes, which is 0 at the end or a cut, or -1.
static ssize_t read_content(struct tar_walk *walk, uint8_t *buffer, size_t size, GError **error)
{
	// In small steps, since a read that meets the cut loses all that it had.
	size_t done = 0;
	while (done < size && !walk->cut) {
		la_ssize_t got =
			archive_read_data(walk->archive, buffer + done, MIN(size - done, 4096));
		if (got < 0 && !forgive_cut(walk, error))
			return -1;
		if (got <= 0)
			break;
		done += got;
	}
	return done;
}

GString *tar_walk_text(struct tar_walk *walk, size_t most, GError **error)
{
	if ((uint64_t)archive_entry_size(walk->entry) > most) {
		g_set_error(error, REARVIEW_ERROR, ERROR_DAMAGED, "it is over the limit of %s",
			    size_text(most).text);
		return NULL;
	}
	g_autoptr(GString) text = g_string_new(NULL);
	for (ssize_t got = 1; got;) {
		uint8_t buffer[4096];
		got = read_content(walk, buffer, sizeof(buffer), error);
		if (got < 0)
			return NULL;
		g_string_append_len(text, (const char *)buffer, got);
	}
	return g_steal_pointer(&text);
}

struct byte_stream *tar_walk_stream(struct tar_walk *walk, GError **error)
{
	if (walk->fd >= 0 && !archive_entry_sparse_count(walk->entry))
		return stream_at(walk, archive_filter_bytes(walk->archive, 0),
				 archive_entry_size(walk->entry));
	g_autoptr(byte_stream_t) held = held_bytes_new();
	g_autofree uint8_t *buffer = g_malloc(HELD_PIECE_BYTES);
	for (ssize_t got = 1; got;) {
		got = read_content(walk, buffer, HELD_PIECE_BYTES, error);
		if (got < 0 || !held_bytes_add(held, buffer, got, &walk->held, error))
			return NULL;
	}
	return g_steal_pointer(&held);
}
