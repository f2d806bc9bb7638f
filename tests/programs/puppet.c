// Does what each line of its input says, and answers "ok". For the tests of triggers.
#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, used))

enum manner {
	QUICK,
	SLEEP,
	SPIN,
	BLOCK,
	JUMP,
};

static volatile long sink;
static jmp_buf escape;

static long now_ms(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void nap(long ms)
{
	struct timespec time = { ms / 1000, ms % 1000 * 1000000 };
	while (nanosleep(&time, &time) < 0)
		continue;
}

static inline __attribute__((always_inline)) void only_inlined(long value)
{
	sink += value;
}

KEPT void leaf(long value)
{
	only_inlined(value);
}

KEPT void dawdle(enum manner manner, long ms)
{
	if (manner == SLEEP) {
		nap(ms);
	} else if (manner == SPIN) {
		for (long end = now_ms() + ms; now_ms() <= end;)
			for (int i = 0; i < 100; i++)
				leaf(i);
	} else if (manner == BLOCK) {
		char line[16];
		puts("blocked");
		sink = fgets(line, sizeof(line), stdin) != NULL;
	} else {
		longjmp(escape, 1);
	}
}

KEPT void handle(long id, enum manner manner, long ms)
{
	if (manner != QUICK)
		dawdle(manner, ms);
	sink = id;
}

KEPT void submit(long id)
{
	sink += id;
}

KEPT void reply(long id)
{
	sink -= id;
}

KEPT void on_signal(int number)
{
	char line[] = "signal 00\n";
	line[7] += number / 10;
	line[8] += number % 10;
	sink = write(STDOUT_FILENO, line, sizeof(line) - 1);
}

static void *handle_in_thread(void *ms)
{
	printf("tid %d\n", gettid());
	handle(7, SLEEP, (long)ms);
	return NULL;
}

static void *reply_in_thread(void *id)
{
	reply((long)id);
	return NULL;
}

static void in_thread(void *(*body)(void *), long value)
{
	pthread_t thread;
	pthread_create(&thread, NULL, body, (void *)value);
	pthread_join(thread, NULL);
}

int main(void);

static void *succeed(void *main_thread)
{
	pthread_join((pthread_t)main_thread, NULL);
	puts("ok");
	exit(main());
}

// The main thread ends, and another takes the commands.
static void retire(void)
{
	pthread_t thread;
	pthread_create(&thread, NULL, succeed, (void *)pthread_self());
	pthread_exit(NULL);
}

static void in_child(long ms)
{
	pid_t child = fork();
	if (child == 0) {
		printf("child %d\n", getpid());
		handle(8, SLEEP, ms);
		_exit(0);
	}
	waitpid(child, NULL, 0);
}

static void call_plugin(const char *path, long ms)
{
	void *plugin = dlopen(path, RTLD_NOW);
	nap(ms);
	((int (*)(int))dlsym(plugin, "plugin_work"))(21);
}

// One slow call, with `id`, somewhere among a million quick ones.
static void plant(long id, long ms)
{
	long at = id * 7919 % 1000000;
	for (long i = 0; i < 1000000; i++)
		handle(i == at ? id : -1, i == at ? SLEEP : QUICK, ms);
}

static void obey(const char *word, long a, long b)
{
	if (strcmp(word, "quick") == 0) {
		for (long i = 0; i < a; i++)
			handle(i, QUICK, 0);
	} else if (strcmp(word, "sleep") == 0 || strcmp(word, "spin") == 0) {
		handle(a, word[1] == 'l' ? SLEEP : SPIN, b);
	} else if (strcmp(word, "block") == 0) {
		handle(a, BLOCK, 0);
	} else if (strcmp(word, "jump") == 0) {
		if (!setjmp(escape))
			handle(a, JUMP, 0);
	} else if (strcmp(word, "thread") == 0) {
		in_thread(handle_in_thread, a);
	} else if (strcmp(word, "child") == 0) {
		in_child(a);
	} else if (strcmp(word, "retire") == 0) {
		retire();
	} else if (strcmp(word, "submit") == 0) {
		submit(a);
	} else if (strcmp(word, "reply") == 0) {
		reply(a);
	} else if (strcmp(word, "reply-elsewhere") == 0) {
		in_thread(reply_in_thread, a);
	} else if (strcmp(word, "nap") == 0) {
		nap(a);
	} else if (strcmp(word, "plugin") == 0) {
		call_plugin(getenv("PLUGIN"), a);
	} else if (strcmp(word, "plant") == 0) {
		plant(a, b);
	} else if (strcmp(word, "catch") == 0) {
		signal((int)a, on_signal);
	} else if (strcmp(word, "raise") == 0) {
		raise((int)a);
	} else {
		exit(strcmp(word, "exit") == 0 ? (int)a : 99);
	}
}

int main(void)
{
	setlinebuf(stdout);
	printf("ready %d\n", getpid());
	for (char line[256]; fgets(line, sizeof(line), stdin);) {
		char *rest = line + strcspn(line, " \n");
		if (*rest)
			*rest++ = '\0';
		long a = strtol(rest, &rest, 10);
		obey(line, a, strtol(rest, NULL, 10));
		puts("ok");
	}
	return 0;
}
