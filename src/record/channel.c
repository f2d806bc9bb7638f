#include "record/channel.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

void channel_request(int fd, enum request request)
{
	char byte = request;
	send(fd, &byte, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

void outbox_flush(struct outbox *outbox)
{
	GString *waiting = outbox->waiting;
	if (!waiting->len)
		return;
	ssize_t sent = send(outbox->fd, waiting->str, waiting->len, MSG_NOSIGNAL | MSG_DONTWAIT);
	if (sent >= 0)
		g_string_erase(waiting, 0, sent);
	else if (errno != EAGAIN && errno != EINTR)
		g_string_truncate(waiting, 0);
}

static void post(struct outbox *outbox, json_t *message)
{
	char *line = json_dumps(message, JSON_COMPACT);
	g_string_append_printf(outbox->waiting, "%s\n", line);
	free(line);
	json_decref(message);
	outbox_flush(outbox);
}

void outbox_report(struct outbox *outbox, enum report_kind kind, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *text = g_strdup_vprintf(format, args);
	va_end(args);
	post(outbox, json_pack("{si so}", "report", kind, "text", text_json(text)));
}

void outbox_result(struct outbox *outbox, json_t *manifest, const GError *failure)
{
	bool ours = failure && failure->domain == REARVIEW_ERROR;
	post(outbox, json_pack("{sO* si so*}", "manifest", manifest, "code",
			       ours ? failure->code : ERROR_FAILED, "text",
			       failure ? text_json(failure->message) : NULL));
}

static json_t *receive(FILE *file)
{
	char *line = NULL;
	size_t size = 0;
	json_t *message = getline(&line, &size, file) > 0 ? json_loads(line, 0, NULL) : NULL;
	free(line);
	return message;
}

bool inbox_await(struct inbox *inbox, int kind)
{
	while (!inbox->ended) {
		g_autoptr(json_t) message = receive(inbox->file);
		const char *text = json_string_value(json_object_get(message, "text"));
		const json_t *report = json_object_get(message, "report");
		if (report) {
			inbox->listener(json_integer_value(report), text);
			if (json_integer_value(report) == kind)
				return true;
			continue;
		}
		inbox->ended = true;
		inbox->manifest = json_incref(json_object_get(message, "manifest"));
		if (!message)
			text = "the recording process died; the program runs on, and the next attach removes any probes left in it";
		if (text)
			inbox->failure = g_error_new_literal(
				REARVIEW_ERROR,
				json_integer_value(json_object_get(message, "code")), text);
	}
	return false;
}

void inbox_clear(struct inbox *inbox)
{
	g_clear_pointer(&inbox->file, fclose);
	g_clear_pointer(&inbox->manifest, json_decref);
	g_clear_error(&inbox->failure);
}
