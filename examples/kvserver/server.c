// kvserver [REQUESTS]: a key-value server with one slow request in several thousand, and a client
// thread that sends it REQUESTS of them (6000; 0 means no end), each a line "get K" or "set K V".
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "store.h"

enum {
	KEYS = 2000000,
	LINE_BYTES = 64
};

struct request {
	bool is_write;
	uint32_t key;
	uint32_t value;
};

struct client {
	int socket;
	long requests;
};

static struct request parse_request(const char *line)
{
	char *rest;
	struct request request = { .is_write = strncmp(line, "set ", 4) == 0 };
	request.key = strtoul(line + 4, &rest, 10);
	request.value = strtoul(rest, NULL, 10);
	return request;
}

static void format_reply(char *reply, uint32_t value)
{
	snprintf(reply, LINE_BYTES, "%u\n", value);
}

static void handle_request(struct store *store, const char *line, char *reply)
{
	struct request request = parse_request(line);
	uint32_t old_value = lookup(store, request.key);
	if (request.is_write)
		insert(store, request.key, request.value);
	format_reply(reply, old_value);
}

static bool receive_line(int socket, char *line)
{
	memset(line, 0, LINE_BYTES);
	return read(socket, line, LINE_BYTES - 1) > 0;
}

static bool send_line(int socket, const char *line)
{
	return write(socket, line, strlen(line)) > 0;
}

static long serve(struct store *store, int socket)
{
	char line[LINE_BYTES], reply[LINE_BYTES];
	long served = 0;
	while (receive_line(socket, line)) {
		handle_request(store, line, reply);
		served += send_line(socket, reply);
	}
	return served;
}

static void *run_client(void *data)
{
	const struct client *client = data;
	pthread_setname_np(pthread_self(), "client");
	char line[LINE_BYTES];
	for (long i = 0; i < client->requests || client->requests == 0; i++) {
		long key = i * 7919 % KEYS;
		if (i % 14 == 0)
			snprintf(line, sizeof(line), "set %ld %ld\n", key, i);
		else
			snprintf(line, sizeof(line), "get %ld\n", key);
		if (!send_line(client->socket, line) || !receive_line(client->socket, line))
			break;
		usleep(20);
	}
	close(client->socket);
	return NULL;
}

int main(int argc, char **argv)
{
	struct store *store = store_open(KEYS);
	int sockets[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) != 0) {
		perror("socketpair");
		return 1;
	}
	struct client client = { sockets[1], argc > 1 ? strtol(argv[1], NULL, 10) : 6000 };
	pthread_t thread;
	if (pthread_create(&thread, NULL, run_client, &client) != 0)
		return 1;
	printf("kvserver: served %ld requests\n", serve(store, sockets[0]));
	return pthread_join(thread, NULL);
}
