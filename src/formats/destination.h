// Where an outfile's bytes land: the descriptor, and the steps that give a file its name.
#pragma once

#include "base/error.h"
#include "formats/bypass.h"

struct destination {
	int fd;
	char *name; // For messages.
	// Of a regular file that has no name yet. The folder is held open, so the working directory
	// may change. Otherwise -1 and NULL.
	int folder_fd;
	char *base_name;
	struct bypass bypass; // Of a file that was made here, which keeps its `base_name`.
};

// On failure too, the destination must be cleared.
bool destination_open(struct destination *destination, const char *path, GError **error);
bool destination_over(struct destination *destination, int fd, const char *name, GError **error);
void destination_clear(struct destination *destination);

bool destination_write(struct destination *destination, const void *data, size_t size,
		       GError **error);
// Moves the previous file aside and names this one. Does nothing the second time.
bool destination_publish(struct destination *destination, GError **error);
