#include "support.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "calls/live/lookout.h"

static sigset_t wake_up;

static void assert_last_bell_is_heard(size_t count)
{
	g_autofree struct ring_header *headers = g_new0(struct ring_header, count);
	struct lookout *lookout = lookout_new(NULL);
	for (size_t i = 0; i < count; i++)
		lookout_add(lookout, &headers[i]);
	for (uint32_t bell = 1; bell < 4; bell++) {
		assert_false(lookout_heard(lookout));
		ring_wake(&headers[count - 1].bell, bell);
		assert_int_equal(sigtimedwait(&wake_up, NULL, &(struct timespec){ 60, 0 }),
				 SIGCHLD);
		assert_true(lookout_heard(lookout));
	}
	lookout_free(lookout);
}

static void test_bell_wakes_the_keeper(void **state)
{
	assert_last_bell_is_heard(3);
}

static void test_more_bells_than_the_kernel_waits_on(void **state)
{
	assert_last_bell_is_heard(300);
}

static void test_lease_is_renewed_until_removal(void **state)
{
	struct ring_header kept = { 0 }, removed = { 0 };
	struct lookout *lookout = lookout_new(NULL);
	lookout_add(lookout, &removed);
	lookout_add(lookout, &kept);
	lookout_remove(lookout, &removed);
	removed.lease_ticks = 0;
	uint64_t first = __atomic_load_n(&kept.lease_ticks, __ATOMIC_RELAXED);
	assert_int_not_equal(first, 0);
	while (__atomic_load_n(&kept.lease_ticks, __ATOMIC_RELAXED) == first)
		g_usleep(1000);
	lookout_free(lookout);
	assert_int_equal(removed.lease_ticks, 0);
}

// The filter stays, so the tests that use it come last.
static void refuse(int call, int cause)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | cause),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { G_N_ELEMENTS(code), code };
	assert_int_equal(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
	assert_int_equal(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

static void test_kernel_without_futex_waitv(void **state)
{
	refuse(SYS_futex_waitv, ENOSYS);
	assert_last_bell_is_heard(3);
}

static long sleeps_of_other_threads(void)
{
	struct rusage all, own;
	getrusage(RUSAGE_SELF, &all);
	getrusage(RUSAGE_THREAD, &own);
	return all.ru_nvcsw - own.ru_nvcsw;
}

static void test_no_refusal_makes_it_spin(void **state)
{
	refuse(SYS_futex_waitv, EACCES);
	struct ring_header header = { 0 };
	struct lookout *lookout = lookout_new(NULL);
	lookout_add(lookout, &header);
	long wanted = sleeps_of_other_threads() + 20;
	for (int i = 0; i < 1000 && sleeps_of_other_threads() < wanted; i++)
		g_usleep(10000);
	assert_true(sleeps_of_other_threads() >= wanted);
	lookout_free(lookout);
}

static void *start_without_threads(void *error)
{
	refuse(SYS_clone3, EAGAIN);
	refuse(SYS_clone, EAGAIN);
	return lookout_new(error);
}

// The filter ends with its thread, as LeakSanitizer must start one of its own.
static void test_no_thread_is_an_error(void **state)
{
	g_autoptr(GError) error = NULL;
	assert_null(g_thread_join(g_thread_new("filtered", start_without_threads, &error)));
	assert_error_has(error, "ulimit -u");
}

int main(void)
{
	sigemptyset(&wake_up);
	sigaddset(&wake_up, SIGCHLD);
	sigprocmask(SIG_BLOCK, &wake_up, NULL);
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_bell_wakes_the_keeper),
		cmocka_unit_test(test_more_bells_than_the_kernel_waits_on),
		cmocka_unit_test(test_lease_is_renewed_until_removal),
		cmocka_unit_test(test_kernel_without_futex_waitv),
		cmocka_unit_test(test_no_refusal_makes_it_spin),
		cmocka_unit_test(test_no_thread_is_an_error),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
