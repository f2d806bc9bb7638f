// The ways in which threads begin and end.
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenario.h"

static sem_t ready;

static pthread_t start(void *(*function)(void *), long argument)
{
	pthread_t thread;
	CHECK(pthread_create(&thread, NULL, function, (void *)argument) == 0);
	return thread;
}

static long join(pthread_t thread)
{
	void *result;
	CHECK(pthread_join(thread, &result) == 0);
	return (long)result;
}

static TRACED void *worker(void *count)
{
	static __thread volatile long own;
	for (long i = 0; i < (long)count; i++)
		own += leaf(i);
	return (void *)own;
}

static TRACED void *manager(void *count)
{
	return (void *)(join(start(worker, (long)count)) + 1);
}

SCENARIO(threads_return)
{
	pthread_t threads[8];
	for (int i = 0; i < 8; i++)
		threads[i] = start(i % 2 ? worker : manager, 1000 + i);
	for (int i = 0; i < 8; i++)
		printf("%ld\n", join(threads[i]));
	expect_calls("manager", 4);
	expect_calls("worker", 8);
	expect_under("leaf", "worker", 8028);
}

static TRACED void clean_up(void *name)
{
	printf("cleaning up after %s\n", (const char *)name);
	LEAVES(1);
}

static TRACED void leave_thread(void)
{
	pthread_exit((void *)7);
}

static TRACED void *leaver(void *unused)
{
	pthread_cleanup_push(clean_up, "leaver");
	leave_thread();
	pthread_cleanup_pop(0);
	return NULL;
}

SCENARIO(thread_exits)
{
	printf("%ld\n", join(start(leaver, 0)));
	expect_under("leave_thread", "leaver", 1);
	expect_under("leaf", "clean_up", 1);
}

static TRACED long spin(long value)
{
	EFFECT();
	return value + 1;
}

static TRACED void *victim(void *type)
{
	pthread_cleanup_push(clean_up, "victim");
	pthread_setcanceltype((long)type, NULL);
	sem_post(&ready);
	for (long i = 0;; i = spin(i))
		if (type == PTHREAD_CANCEL_DEFERRED || i > 100000)
			pause();
	pthread_cleanup_pop(0);
	return NULL;
}

static void cancel_threads(int type)
{
	sem_init(&ready, 0, 0);
	for (int i = 0; i < 5; i++) {
		pthread_t thread = start(victim, type);
		sem_wait(&ready);
		pthread_cancel(thread);
		printf("%ld\n", join(thread));
	}
	expect_calls("victim", 5);
	expect_under("leaf", "clean_up", 5);
}

SCENARIO(thread_is_cancelled)
{
	cancel_threads(PTHREAD_CANCEL_DEFERRED);
}

SCENARIO(thread_is_cancelled_anywhere)
{
	cancel_threads(PTHREAD_CANCEL_ASYNCHRONOUS);
}

static TRACED void *survivor(void *main_thread)
{
	join((pthread_t)main_thread);
	printf("%ld\n", join(start(worker, 10)));
	exit(5);
}

SCENARIO(main_thread_leaves_first)
{
	expect_calls("survivor", 1);
	expect_under("leaf", "worker", 10);
	start(survivor, pthread_self());
	pthread_exit(NULL);
}

static TRACED void *replace_process(void *unused)
{
	execl("/proc/self/exe", "threads", "threads_return", NULL);
	return NULL;
}

SCENARIO(exec_from_a_thread)
{
	expect_calls("replace_process", 1);
	join(start(replace_process, 0));
}

static TRACED void *forker(void *unused)
{
	int status;
	pid_t child = fork();
	if (child == 0)
		_exit((long)worker((void *)5) % 256);
	waitpid(child, &status, 0);
	return (void *)(long)status;
}

SCENARIO(fork_from_a_thread)
{
	printf("%lx\n", join(start(forker, 0)));
	expect_under("leaf", "worker", 5);
}

static TRACED int cloned(void *unused)
{
	LEAVES(100);
	return 3;
}

SCENARIO(raw_clone)
{
	static _Alignas(16) char stack[64 << 10];
	int flags[] = { SIGCHLD, CLONE_VM | SIGCHLD, CLONE_VM | CLONE_FILES, 0 };
	for (int i = 0; i < 4; i++) {
		int status;
		pid_t child = clone(cloned, stack + sizeof(stack), flags[i], NULL);
		LEAVES(100);
		CHECK(waitpid(child, &status, __WALL) == child);
		printf("%x\n", status);
	}
	expect_under("leaf", "cloned", 400);
	expect_under("leaf", "raw_clone", 400);
}
