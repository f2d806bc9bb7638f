#include "sched/throttle.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"
#include "target/cgroup.h"

enum {
	SPELLS = 1 << 14
};

struct spell {
	uint64_t from_ns, to_ns;
};

struct limit {
	char *folder;
	int fd; // Of cpu.stat.
	uint64_t period_ns;
	uint64_t throttled_ns; // Summed over CPUs.
	GArray *pids;
	uint64_t spell_count;
	struct spell spells[SPELLS]; // A ring.
};

struct throttles {
	GPtrArray *limits;
};

static void limit_free(void *data)
{
	struct limit *limit = data;
	g_free(limit->folder);
	fd_close(&limit->fd);
	g_array_unref(limit->pids);
	g_free(limit);
}

struct throttles *throttles_new(void)
{
	struct throttles *throttles = g_new(struct throttles, 1);
	throttles->limits = g_ptr_array_new_with_free_func(limit_free);
	return throttles;
}

void throttles_free(struct throttles *throttles)
{
	if (throttles)
		g_ptr_array_unref(throttles->limits);
	g_free(throttles);
}

static uint64_t read_throttled_ns(const struct limit *limit)
{
	char text[1024];
	ssize_t size = pread(limit->fd, text, sizeof(text) - 1, 0);
	text[MAX(size, 0)] = '\0';
	const char *found = strstr(text, "\nthrottled_usec ");
	if (found)
		return strtoull(strchr(found, ' '), NULL, 10) * NS_PER_US;
	found = strstr(text, "\nthrottled_time ");
	return found ? strtoull(strchr(found, ' '), NULL, 10) : limit->throttled_ns;
}

// 0 if the cgroup has no limit.
static uint64_t read_period_ns(const char *folder)
{
	g_autofree char *quota = file_text("%s/cpu.max", folder);
	if (quota)
		return g_ascii_isdigit(*quota) ?
			       strtoull(strchrnul(quota, ' '), NULL, 10) * NS_PER_US :
			       0;
	quota = file_text("%s/cpu.cfs_quota_us", folder);
	g_autofree char *period = file_text("%s/cpu.cfs_period_us", folder);
	return quota && period && g_ascii_isdigit(*quota) ? strtoull(period, NULL, 10) * NS_PER_US :
							    0;
}

static void watch_folder(struct throttles *throttles, const char *folder, pid_t pid)
{
	for (size_t i = 0; i < throttles->limits->len; i++) {
		struct limit *limit = throttles->limits->pdata[i];
		if (g_str_equal(limit->folder, folder)) {
			g_array_append_val(limit->pids, pid);
			return;
		}
	}
	uint64_t period_ns = read_period_ns(folder);
	g_autofree char *path = g_build_filename(folder, "cpu.stat", NULL);
	int fd = period_ns ? open(path, O_RDONLY | O_CLOEXEC) : -1;
	if (fd < 0)
		return;
	struct limit *limit = g_new0(struct limit, 1);
	limit->folder = g_strdup(folder);
	limit->fd = fd;
	limit->period_ns = period_ns;
	limit->throttled_ns = read_throttled_ns(limit);
	limit->pids = g_array_new(false, false, sizeof(pid));
	g_array_append_val(limit->pids, pid);
	g_ptr_array_add(throttles->limits, limit);
}

void throttles_watch(struct throttles *throttles, pid_t pid)
{
	g_auto(GStrv) folders = cgroup_folders(pid, "cpu");
	for (char **folder = folders; *folder; folder++)
		watch_folder(throttles, *folder, pid);
}

// A spell ends when a period does, which was since the last poll, and is never longer than that.
bool throttles_poll(struct throttles *throttles, uint64_t now_ns)
{
	for (size_t i = 0; i < throttles->limits->len; i++) {
		struct limit *limit = throttles->limits->pdata[i];
		uint64_t throttled_ns = read_throttled_ns(limit);
		if (throttled_ns <= limit->throttled_ns)
			continue;
		uint64_t length_ns = MIN(throttled_ns - limit->throttled_ns, limit->period_ns);
		uint64_t last_ns = limit->spells[(limit->spell_count - 1) % SPELLS].to_ns;
		limit->spells[limit->spell_count++ % SPELLS] =
			(struct spell){ MAX(now_ns - length_ns - THROTTLE_POLL_NS, last_ns),
					now_ns };
		limit->throttled_ns = throttled_ns;
	}
	return throttles->limits->len;
}

static bool limits(const struct limit *limit, pid_t pid)
{
	for (size_t i = 0; i < limit->pids->len; i++)
		if (g_array_index(limit->pids, pid_t, i) == pid)
			return true;
	return false;
}

void throttles_describe(const struct throttles *throttles, pid_t watched, pid_t pid,
			uint64_t from_ns, uint64_t to_ns, json_t *rows)
{
	for (size_t i = 0; i < throttles->limits->len; i++) {
		const struct limit *limit = throttles->limits->pdata[i];
		if (!limits(limit, watched))
			continue;
		for (uint64_t n = limit->spell_count - MIN(limit->spell_count, SPELLS);
		     n < limit->spell_count; n++) {
			struct spell spell = limit->spells[n % SPELLS];
			if (spell.to_ns > from_ns && spell.from_ns < to_ns)
				json_array_append_new(rows, json_pack("[iII]", pid,
								      (json_int_t)spell.from_ns,
								      (json_int_t)spell.to_ns));
		}
	}
}
