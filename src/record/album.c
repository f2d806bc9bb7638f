#include "record/album.h"

#include "base/units.h"

#define MARGIN 1.25 // On the size of a ring that would have done.

void album_init(struct album *album, const struct workdir *workdir, struct outbox *outbox)
{
	*album = (struct album){ workdir, outbox,
				 .entries = g_array_new(false, false, sizeof(struct album_entry)) };
}

void album_clear(struct album *album)
{
	g_clear_pointer(&album->entries, g_array_unref);
}

char *album_next_folder(const struct album *album, GError **error)
{
	g_autofree char *path = workdir_snapshot_path(album->workdir, album->last_number + 1);
	if (g_mkdir_with_parents(path, 0700) == 0)
		return g_steal_pointer(&path);
	error_set_errno(error, "cannot make %s", path);
	return NULL;
}

// How many times its size the shortest ring would be, if it reached `missed_ns` further back.
static double rings_needed(const struct snapshot *snapshot, uint64_t missed_ns)
{
	uint64_t fill_ns =
		snapshot->fill_ns ? snapshot->fill_ns : snapshot->to_ns - snapshot->whole_from_ns;
	double times = 1 + (double)missed_ns / (double)fill_ns;
	if (snapshot->written_bytes)
		times = MIN(times, (double)snapshot->written_bytes / (double)snapshot->ring_bytes);
	return times;
}

// If a ring has lost the start of the hit, names the sizes that would have kept it.
static void note_shortfall(struct hit *hit, const struct snapshot *snapshot, struct crew *crew,
			   uint64_t live_ns)
{
	uint64_t whole_from = snapshot->whole_from_ns;
	if (!snapshot->ring_bytes || whole_from <= MAX(hit->time_ns, live_ns) ||
	    whole_from >= snapshot->to_ns)
		return;
	hit->missed_ns = whole_from - hit->time_ns;
	double times = MARGIN * rings_needed(snapshot, hit->missed_ns);
	hit->ring_bytes_needed = ring_advice_round((double)snapshot->ring_bytes * times);
	hit->advice = (struct ring_advice){ .snapshot_size = hit->ring_bytes_needed };
	crew_advise(crew, times, &hit->advice);
}

// With --slowest, a snapshot is of no use once slower calls have pushed out all its hits.
static void drop_unused(struct album *album, const struct hits *hits)
{
	g_autoptr(GHashTable) used = g_hash_table_new(NULL, NULL);
	for (size_t i = 0; i < hits->list->len; i++)
		g_hash_table_add(used,
				 GUINT_TO_POINTER(((struct hit *)hits->list->pdata[i])->snapshot));
	for (size_t i = album->entries->len - 1; i--;) {
		uint32_t number = g_array_index(album->entries, struct album_entry, i).number;
		if (!g_hash_table_contains(used, GUINT_TO_POINTER(number))) {
			workdir_remove_snapshot(album->workdir, number);
			g_array_remove_index(album->entries, i);
		}
	}
}

bool album_take(struct album *album, struct crew *crew, struct hits *hits, const char *reason,
		GError **error)
{
	g_autofree char *folder = album_next_folder(album, error);
	struct snapshot snapshot = { .directory = folder };
	uint64_t asked_ns = clock_now_ns();
	if (!folder || !crew_snapshot(crew, &snapshot, error))
		return false;
	struct album_entry entry = { ++album->last_number, snapshot.from_ns, snapshot.to_ns };
	if (!entry.to_ns)
		entry.from_ns = entry.to_ns = asked_ns;
	g_array_append_val(album->entries, entry);

	g_autofree char *first = NULL;
	size_t count = 0;
	for (size_t i = 0; i < hits->list->len; i++) {
		struct hit *hit = hits->list->pdata[i];
		// A source may report hits while it takes a snapshot, too late to be in it.
		if (hit->snapshot || hit->time_ns + hit->duration_ns > MAX(asked_ns, entry.to_ns))
			continue;
		hit->snapshot = entry.number;
		note_shortfall(hit, &snapshot, crew, album->live_ns);
		if (!count++) {
			g_autoptr(json_t) json = hit_json(hit, hits->triggers);
			first = hit_describe(json);
		}
	}
	if (hits->triggers->slowest)
		drop_unused(album, hits);
	if (count > 1)
		outbox_report(album->outbox, REPORT_SNAPSHOT, "%s; and %s more", first,
			      count_text(count - 1).text);
	else
		outbox_report(album->outbox, REPORT_SNAPSHOT, "%s", first ? first : reason);
	return true;
}

void album_describe(const struct album *album, const struct hits *hits, json_t *manifest)
{
	json_t *snapshots = json_array(), *saved = json_array();
	for (size_t i = 0; i < album->entries->len; i++) {
		struct album_entry entry = g_array_index(album->entries, struct album_entry, i);
		json_array_append_new(snapshots, json_pack("{si sI sI}", "number", entry.number,
							   "from_ns", (json_int_t)entry.from_ns,
							   "to_ns", (json_int_t)entry.to_ns));
	}
	for (size_t i = 0; i < hits->list->len; i++) {
		const struct hit *hit = hits->list->pdata[i];
		if (hit->snapshot)
			json_array_append_new(saved, hit_json(hit, hits->triggers));
	}
	json_object_set_new(manifest, "snapshots", snapshots);
	json_object_set_new(manifest, "hits", saved);
}
