// The socket between front and keeper. Requests are single bytes, which a signal handler can
// send. The keeper's messages are lines of JSON, and wait in memory while the front does not read.
#pragma once

#include <stdio.h>

#include "record/recording.h"

enum request {
	REQUEST_STOP = 's',
	REQUEST_SNAPSHOT = 'u',
	// The front wants no further snapshot, and sees to the working directory from now on.
	REQUEST_LEAVE = 'l',
};

// Async-signal-safe.
void channel_request(int fd, enum request request);

// The keeper's end.
struct outbox {
	int fd;
	GString *waiting;
};

void outbox_report(struct outbox *outbox, enum report_kind kind, const char *format, ...)
	G_GNUC_PRINTF(3, 4);
// The last message. Either may be NULL.
void outbox_result(struct outbox *outbox, json_t *manifest, const GError *failure);
// Sends as much as fits now.
void outbox_flush(struct outbox *outbox);

// The front's end.
struct inbox {
	FILE *file;
	recording_listener *listener;
	bool ended; // The result has come, or never will.
	json_t *manifest;
	GError *failure;
};

// Passes reports to the listener until one of that kind has come, and says whether it did. With
// a `kind` of -1 it reads to the end.
bool inbox_await(struct inbox *inbox, int kind);
void inbox_clear(struct inbox *inbox);
