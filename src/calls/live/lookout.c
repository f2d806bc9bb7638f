#include "calls/live/lookout.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/pace.h"
#include "target/target.h"

#ifndef SYS_futex_waitv
#define SYS_futex_waitv 449
#endif
#ifndef FUTEX_WAITV_MAX // Headers from before Linux 5.16.
#define FUTEX_WAITV_MAX 128
#define FUTEX_32 2
struct futex_waitv {
	uint64_t val, uaddr;
	uint32_t flags, reserved;
};
#endif

// One to two seconds on any CPU, renewed ten times as often.
#define LEASE_TICKS UINT64_C(4000000000)
#define RENEWAL_NS (100 * NS_PER_MS)
// Bells beyond those that the kernel can wait on are looked at this often.
#define GLANCE_NS (2 * NS_PER_MS)
#define GLANCE_NS_A_RING (2 * NS_PER_US)

struct post {
	struct ring_header *header;
	uint32_t bell; // As last seen.
};

struct lookout {
	GThread *thread;
	uint32_t changes; // A futex, which counts the changes to what follows.
	int heard;
	GMutex lock;
	GArray *posts;
	bool stopping;
};

void ring_wake(uint32_t *futex, uint32_t value)
{
	__atomic_store_n(futex, value, __ATOMIC_RELEASE);
	syscall(SYS_futex, futex, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static void renew(struct ring_header *header)
{
	__atomic_store_n(&header->lease_ticks, clock_ticks() + LEASE_TICKS, __ATOMIC_RELAXED);
}

static struct futex_waitv wait_on(const uint32_t *word, uint32_t value)
{
	return (struct futex_waitv){ .val = value, .uaddr = (uintptr_t)word, .flags = FUTEX_32 };
}

// Returns how many of `waits` it has filled.
static size_t make_round(struct lookout *lookout, bool renewing,
			 struct futex_waitv waits[static FUTEX_WAITV_MAX])
{
	size_t count = 0;
	waits[count++] = wait_on(&lookout->changes, lookout->changes);
	bool rung = false;
	for (size_t i = 0; i < lookout->posts->len; i++) {
		struct post *post = &g_array_index(lookout->posts, struct post, i);
		if (renewing)
			renew(post->header);
		uint32_t bell = __atomic_load_n(&post->header->bell, __ATOMIC_ACQUIRE);
		rung |= bell != post->bell;
		post->bell = bell;
		if (count < FUTEX_WAITV_MAX)
			waits[count++] = wait_on(&post->header->bell, bell);
	}
	if (rung) {
		g_atomic_int_set(&lookout->heard, true);
		target_wake();
	}
	return count;
}

// Returns false if the kernel cannot wait on several futexes: before Linux 5.16, or by seccomp.
static bool await_any(struct futex_waitv *waits, size_t count, uint64_t timeout_ns)
{
	uint64_t until_ns = g_get_monotonic_time() * NS_PER_US + timeout_ns;
	struct timespec until = { (time_t)(until_ns / NS_PER_S), (long)(until_ns % NS_PER_S) };
	if (count == 1) {
		syscall(SYS_futex, waits->uaddr, FUTEX_WAIT_BITSET, waits->val, &until, NULL,
			FUTEX_BITSET_MATCH_ANY);
		return true;
	}
	// A ring that has been unmapped meanwhile gives EFAULT, and the next round leaves it out.
	return syscall(SYS_futex_waitv, waits, count, 0, &until, CLOCK_MONOTONIC) >= 0 ||
	       errno == EAGAIN || errno == ETIMEDOUT || errno == EINTR || errno == EFAULT;
}

static void *look_out(void *data)
{
	struct lookout *lookout = data;
	pace_set(PACE_PROMPT);
	bool hears_many = true;
	for (uint64_t renewal_ns = 0;;) {
		uint64_t now_ns = clock_now_ns();
		bool renewing = now_ns + GLANCE_NS >= renewal_ns;
		if (renewing)
			renewal_ns = now_ns + RENEWAL_NS;
		struct futex_waitv waits[FUTEX_WAITV_MAX];
		g_mutex_lock(&lookout->lock);
		size_t rings = lookout->posts->len, count = make_round(lookout, renewing, waits);
		bool stopping = lookout->stopping;
		g_mutex_unlock(&lookout->lock);
		if (stopping)
			return NULL;
		if (!hears_many)
			count = 1;
		uint64_t timeout_ns = renewal_ns - now_ns;
		if (count <= rings)
			timeout_ns = MIN(timeout_ns, GLANCE_NS + rings * GLANCE_NS_A_RING);
		hears_many &= await_any(waits, count, timeout_ns);
	}
}

struct lookout *lookout_new(GError **error)
{
	struct lookout *lookout = g_new0(struct lookout, 1);
	lookout->posts = g_array_new(false, false, sizeof(struct post));
	g_mutex_init(&lookout->lock);
	lookout->thread = g_thread_try_new("lookout", look_out, lookout, NULL);
	if (lookout->thread)
		return lookout;
	lookout_free(lookout);
	g_set_error(error, REARVIEW_ERROR, ERROR_FAILED,
		    "cannot start a thread; raise `ulimit -u` or the cgroup's pids.max");
	return NULL;
}

void lookout_free(struct lookout *lookout)
{
	if (!lookout)
		return;
	g_mutex_lock(&lookout->lock);
	lookout->stopping = true;
	ring_wake(&lookout->changes, lookout->changes + 1);
	g_mutex_unlock(&lookout->lock);
	g_clear_pointer(&lookout->thread, g_thread_join);
	g_mutex_clear(&lookout->lock);
	g_array_unref(lookout->posts);
	g_free(lookout);
}

void lookout_add(struct lookout *lookout, struct ring_header *header)
{
	renew(header);
	struct post post = { header, header->bell };
	g_mutex_lock(&lookout->lock);
	g_array_append_val(lookout->posts, post);
	ring_wake(&lookout->changes, lookout->changes + 1);
	g_mutex_unlock(&lookout->lock);
}

void lookout_remove(struct lookout *lookout, struct ring_header *header)
{
	g_mutex_lock(&lookout->lock);
	for (size_t i = lookout->posts->len; i-- > 0;)
		if (g_array_index(lookout->posts, struct post, i).header == header)
			g_array_remove_index_fast(lookout->posts, i);
	g_mutex_unlock(&lookout->lock);
}

bool lookout_heard(struct lookout *lookout)
{
	return __atomic_exchange_n(&lookout->heard, false, __ATOMIC_SEQ_CST);
}
