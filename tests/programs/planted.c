// A service whose requests all take the same time, but for one that has a planted cause.
// Usage: planted CAUSE [REQUESTS]
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "traced.h"

enum {
	SLOW_MS = 40,
	TOUCHED_BYTES = 96 << 20,
	SYNCED_BYTES = 64 << 20,
};

static const char *cause;
static bool planted; // For the request in hand.
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t journal_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t filled = PTHREAD_COND_INITIALIZER;
static bool is_filled;
static sem_t ready, journal_taken;
static atomic_bool done;
static int to_child[2], from_child[2], file;
static char *memory;

static bool is(const char *name)
{
	return strcmp(cause, name) == 0;
}

static bool now_is(const char *name)
{
	return planted && is(name);
}

static inline __attribute__((always_inline)) void work(unsigned steps)
{
	for (uint64_t x = steps; steps--;) {
		x = x * x + 1;
		__asm__ volatile("" : "+r"(x));
	}
}

// Until the thread has had this much more time on a CPU.
static inline __attribute__((always_inline)) void work_ms(int ms)
{
	struct timespec start, now;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
	do {
		work(200000);
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	} while ((now.tv_sec - start.tv_sec) * 1000 + (now.tv_nsec - start.tv_nsec) / 1000000 < ms);
}

static TRACED void check_token(void)
{
	work(400);
}

static TRACED void parse(int tokens)
{
	for (int i = 0; i < tokens; i++)
		check_token();
	work(2000);
}

static TRACED void rebuild_index(void)
{
	work_ms(SLOW_MS);
}

static TRACED void lookup(void)
{
	pthread_mutex_lock(&table_lock);
	if (now_is("deadlock")) {
		sem_post(&ready);
		sem_wait(&journal_taken);
		pthread_mutex_lock(&journal_lock);
	}
	while (now_is("condition") && !is_filled)
		pthread_cond_wait(&filled, &table_lock);
	work(10000);
	pthread_mutex_unlock(&table_lock);
}

static TRACED void back_off(void)
{
	usleep(SLOW_MS * 1000);
}

static TRACED void save(void)
{
	if (fsync(file) != 0)
		abort();
}

static TRACED void ask_child(void)
{
	char byte = planted;
	if (write(to_child[1], &byte, 1) != 1 || read(from_child[0], &byte, 1) != 1)
		abort();
}

static TRACED void fill_buffer(void)
{
	for (size_t at = 0; at < TOUCHED_BYTES; at += 4096)
		memory[at]++;
}

static TRACED void give_way(void)
{
	sem_post(&ready);
	while (!done)
		sched_yield();
}

static TRACED void corrupt(void)
{
	*(volatile char *)memory = 1;
}

static TRACED void respond(void)
{
	if (now_is("work"))
		rebuild_index();
	else if (now_is("sleep"))
		back_off();
	else if (now_is("fsync"))
		save();
	else if (now_is("faults"))
		fill_buffer();
	else if (now_is("hog"))
		give_way();
	else if (now_is("crash"))
		corrupt();
	else if (is("pipe"))
		ask_child();
	work(10000);
}

static TRACED void handle_request(void)
{
	parse(now_is("calls") ? 100000 : 8);
	lookup();
	respond();
	work(100);
}

static TRACED void merge_runs(void)
{
	work_ms(SLOW_MS);
}

static TRACED void flush_journal(void)
{
	work_ms(SLOW_MS);
}

static TRACED void compact(void)
{
	pthread_mutex_lock(&table_lock);
	sem_post(&ready);
	if (is("chain")) {
		pthread_mutex_lock(&journal_lock);
		pthread_mutex_unlock(&journal_lock);
	} else {
		merge_runs();
	}
	pthread_mutex_unlock(&table_lock);
}

static TRACED void *compactor(void *unused)
{
	if (is("chain"))
		sem_wait(&journal_taken);
	compact();
	return unused;
}

static TRACED void *journalist(void *unused)
{
	if (is("deadlock"))
		sem_wait(&ready);
	pthread_mutex_lock(&journal_lock);
	sem_post(&journal_taken);
	if (is("deadlock"))
		pthread_mutex_lock(&table_lock);
	flush_journal();
	pthread_mutex_unlock(&journal_lock);
	return unused;
}

static TRACED void produce(void)
{
	work_ms(SLOW_MS);
}

static TRACED void *producer(void *unused)
{
	produce();
	pthread_mutex_lock(&table_lock);
	is_filled = true;
	pthread_cond_signal(&filled);
	pthread_mutex_unlock(&table_lock);
	return unused;
}

static TRACED void compress_files(void)
{
	work_ms(SLOW_MS);
}

static TRACED void *backup(void *unused)
{
	sem_wait(&ready);
	compress_files();
	done = true;
	return unused;
}

static TRACED void think(void)
{
	work_ms(SLOW_MS);
}

static void serve_parent(void)
{
	pthread_setname_np(pthread_self(), "helper");
	close(to_child[1]);
	for (char slow; read(to_child[0], &slow, 1) == 1;) {
		if (slow)
			think();
		if (write(from_child[1], &slow, 1) != 1)
			break;
	}
	_exit(0);
}

static void start(void *(*body)(void *), const char *name)
{
	pthread_t thread;
	if (pthread_create(&thread, NULL, body, NULL) != 0)
		abort();
	pthread_setname_np(thread, name);
	pthread_detach(thread);
}

static void dirty_file(void)
{
	static char block[1 << 20];
	file = open(".", O_TMPFILE | O_WRONLY, 0600);
	for (size_t size = 0; size < SYNCED_BYTES; size += sizeof(block))
		if (write(file, block, sizeof(block)) != sizeof(block))
			abort();
}

static void share_one_cpu(void)
{
	cpu_set_t cpus;
	CPU_ZERO(&cpus);
	CPU_SET(sched_getcpu(), &cpus);
	sched_setaffinity(0, sizeof(cpus), &cpus);
}

// What must be under way when the slow request begins.
static void prepare(void)
{
	if (is("chain") || is("deadlock"))
		start(journalist, "journalist");
	if (is("mutex") || is("chain")) {
		start(compactor, "compactor");
		sem_wait(&ready);
	} else if (is("condition")) {
		start(producer, "producer");
	} else if (is("hog")) {
		share_one_cpu();
		start(backup, "backup");
	} else if (is("fsync")) {
		dirty_file();
	} else if (is("faults")) {
		memory = mmap(NULL, TOUCHED_BYTES, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		madvise(memory, TOUCHED_BYTES, MADV_NOHUGEPAGE);
	}
}

int main(int argc, char **argv)
{
	cause = argc > 1 ? argv[1] : "nothing";
	long requests = argc > 2 ? strtol(argv[2], NULL, 10) : 200;
	sem_init(&ready, 0, 0);
	sem_init(&journal_taken, 0, 0);
	if (is("pipe")) {
		if (pipe(to_child) != 0 || pipe(from_child) != 0)
			abort();
		if (fork() == 0)
			serve_parent();
	}
	for (long i = 0; i < requests; i++) {
		planted = i == requests * 3 / 4;
		if (planted)
			prepare();
		handle_request();
	}
	if (is("pipe")) {
		close(to_child[1]);
		wait(NULL);
	}
	return 0;
}
