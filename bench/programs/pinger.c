// pinger PORT GAP_US [TURN]: asks a redis on loopback for a key, one request at a time and GAP_US
// apart, and prints latencies in nanoseconds. For each line of its input, it makes TURN requests
// and prints theirs. Without TURN it never rests, and prints the largest since the line before.
#include <arpa/inet.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static int server;
static struct timespec gap;
static char text[256];

static int64_t now_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

static int64_t ask(void)
{
	static const char request[] = "GET key\r\n";
	int64_t start_ns = now_ns();
	if (write(server, request, sizeof(request) - 1) < 0 ||
	    read(server, text, sizeof(text)) <= 0)
		exit(1);
	return now_ns() - start_ns;
}

static void take_turns(size_t count)
{
	int64_t *latencies = calloc(count, sizeof(*latencies));
	while (latencies && read(STDIN_FILENO, text, sizeof(text)) > 0) {
		for (size_t i = 0; i < count; i++) {
			latencies[i] = ask();
			nanosleep(&gap, NULL);
		}
		for (size_t i = 0; i < count; i++)
			printf("%ld%c", latencies[i], i + 1 < count ? ' ' : '\n');
		fflush(stdout);
	}
	free(latencies);
}

static void keep_asking(void)
{
	for (int64_t largest = 0;;) {
		int64_t latency = ask();
		largest = latency > largest ? latency : largest;
		if (ppoll(&(struct pollfd){ .events = POLLIN }, 1, &gap, NULL) <= 0)
			continue;
		if (read(STDIN_FILENO, text, sizeof(text)) <= 0)
			return;
		printf("%ld\n", largest);
		fflush(stdout);
		largest = 0;
	}
}

int main(int argc, char **argv)
{
	if (argc < 3)
		return 2;
	struct sockaddr_in address = {
		AF_INET, htons(strtol(argv[1], NULL, 10)), { htonl(INADDR_LOOPBACK) }, { 0 }
	};
	gap.tv_nsec = strtol(argv[2], NULL, 10) * 1000;
	server = socket(AF_INET, SOCK_STREAM, 0);
	if (connect(server, (struct sockaddr *)&address, sizeof(address)) < 0)
		return 1;
	if (argc > 3)
		take_turns(strtoul(argv[3], NULL, 10));
	else
		keep_asking();
}
