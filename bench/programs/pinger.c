// pinger PORT GAP_US: asks a redis on loopback for a key, one request at a time and GAP_US apart.
// For each line of its input it prints the 99.9th percentile and the maximum of the latencies
// since the line before, in nanoseconds.
#include <arpa/inet.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
	MOST_SAMPLES = 1 << 22
};

static int64_t latencies[MOST_SAMPLES];

static int64_t now_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

static int compare(const void *a, const void *b)
{
	return (*(const int64_t *)a > *(const int64_t *)b) -
	       (*(const int64_t *)a < *(const int64_t *)b);
}

int main(int argc, char **argv)
{
	static const char request[] = "GET key\r\n";
	if (argc != 3)
		return 2;
	struct sockaddr_in address = {
		AF_INET, htons(strtol(argv[1], NULL, 10)), { htonl(INADDR_LOOPBACK) }, { 0 }
	};
	struct timespec gap = { 0, strtol(argv[2], NULL, 10) * 1000 };
	int server = socket(AF_INET, SOCK_STREAM, 0);
	if (connect(server, (struct sockaddr *)&address, sizeof(address)) < 0)
		return 1;
	char text[256];
	for (size_t count = 0; count < MOST_SAMPLES;) {
		int64_t start_ns = now_ns();
		if (write(server, request, sizeof(request) - 1) < 0 ||
		    read(server, text, sizeof(text)) <= 0)
			return 1;
		latencies[count++] = now_ns() - start_ns;
		if (ppoll(&(struct pollfd){ .events = POLLIN }, 1, &gap, NULL) <= 0)
			continue;
		if (read(STDIN_FILENO, text, sizeof(text)) <= 0)
			return 0;
		qsort(latencies, count, sizeof(*latencies), compare);
		printf("%ld %ld\n", latencies[count * 999 / 1000], latencies[count - 1]);
		fflush(stdout);
		count = 0;
	}
	return 1;
}
