// Writes a capture as an archive that SchedViz loads.
#pragma once

#include "formats/outfile.h"
#include "sched/capture.h"

// What goes into an archive beside the capture's pages.
struct archive_extras {
	GHashTable *texts; // By path: the formats, options and stats.
	const json_t *topology; // May be NULL.
	const json_t *notes; // Of a trace, to be read back as they are. May be NULL.
};

// For an archive with broken links, whose number it takes as text.
#define BROKEN_LINKS_WARNING \
	"places where switches are missing: %s; SchedViz may reject the archive for that, though rearview reads it"

// With `compress` it writes BGZF to a file that does not compress; otherwise plain tar. Uses up
// the capture's streams, whose pieces must be whole pages. `*broken_links` is how often a switch
// contradicts the one before it.
bool archive_pack(struct capture *capture, const struct archive_extras *extras, bool compress,
		  struct outfile *file, uint64_t *broken_links, GError **error);
