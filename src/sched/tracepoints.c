#include "sched/tracepoints.h"

#include <errno.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/io.h"
#include "sched/tracefs.h"

// Switches go on last, so that no wakeup is missing from what they lead to.
static const char *const names[] = { "sched_migrate_task", "sched_waking", "sched_wakeup",
				     "sched_wakeup_new", "sched_switch" };

enum {
	COUNT = G_N_ELEMENTS(names)
};

struct tracepoints {
	struct format_set formats;
	int32_t ids[COUNT];
	int anchors[COUNT]; // A disabled event of each, which keeps its probe in the kernel.
	size_t anchor_count;
};

static struct perf_event_attr attr_of(int32_t id)
{
	return (struct perf_event_attr){ .type = PERF_TYPE_TRACEPOINT,
					 .size = sizeof(struct perf_event_attr),
					 .config = id,
					 .sample_period = 1,
					 .sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
							PERF_SAMPLE_ID | PERF_SAMPLE_RAW };
}

static bool add(struct tracepoints *tracepoints, int root, const char *name, GError **error)
{
	g_autofree char *text = tracefs_text(root, "events/sched/%s/format", name);
	if (!text)
		return fail_errno(error, "cannot read the format of %s", name);
	g_autoptr(event_format_t) format = event_format_parse(text, strlen(text), error);
	if (!format || !format_set_add(&tracepoints->formats, text, strlen(text), error))
		return false;
	struct perf_event_attr attr = attr_of(format->id);
	attr.disabled = true;
	int fd = syscall(SYS_perf_event_open, &attr, -1, sched_getcpu(), -1, PERF_FLAG_FD_CLOEXEC);
	if (fd < 0 && (errno == EACCES || errno == EPERM))
		return fail_with(
			error, ERROR_DENIED,
			"perf events may not watch the whole machine; that takes root, or the capability PERFMON");
	if (fd < 0)
		return fail_errno(error, "cannot open %s as a perf event", name);
	tracepoints->ids[tracepoints->anchor_count] = format->id;
	tracepoints->anchors[tracepoints->anchor_count++] = fd;
	return true;
}

struct tracepoints *tracepoints_new(GError **error)
{
	g_auto(scoped_fd) root = tracefs_open(NULL, error);
	if (root < 0)
		return NULL;
	g_autoptr(tracepoints_t) tracepoints = g_new0(struct tracepoints, 1);
	for (size_t i = 0; i < COUNT; i++)
		if (!add(tracepoints, root, names[i], error))
			return NULL;
	return g_steal_pointer(&tracepoints);
}

// Closing a tracepoint's last event waits for an RCU grace period, tens of milliseconds each. So
// the descriptors are mailed to a socket, together with that socket. Nobody can ever receive them,
// and the kernel's garbage collector closes them, since Linux 6.9 on a thread of its own.
static void close_later(const int *fds, size_t count)
{
	int pair[2];
	bool has_pair = count && socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, pair) == 0;
	if (has_pair) {
		union {
			struct cmsghdr header;
			char bytes[CMSG_SPACE(sizeof(int) * (COUNT + 1))];
		} control = { .header = { CMSG_LEN(sizeof(int) * (count + 1)), SOL_SOCKET,
					  SCM_RIGHTS } };
		memcpy(CMSG_DATA(&control.header), &pair[1], sizeof(int));
		memcpy(CMSG_DATA(&control.header) + sizeof(int), fds, sizeof(int) * count);
		sendmsg(pair[0],
			&(struct msghdr){ .msg_control = &control,
					  .msg_controllen = CMSG_SPACE(sizeof(int) * (count + 1)) },
			MSG_DONTWAIT);
	}
	for (size_t i = 0; i < count; i++)
		close(fds[i]);
	if (has_pair) {
		close(pair[1]);
		close(pair[0]); // Closing a socket is what starts the collector.
	}
}

void tracepoints_free(struct tracepoints *tracepoints)
{
	if (!tracepoints)
		return;
	close_later(tracepoints->anchors, tracepoints->anchor_count);
	format_set_clear(&tracepoints->formats);
	g_free(tracepoints);
}

const struct format_set *tracepoints_formats(const struct tracepoints *tracepoints)
{
	return &tracepoints->formats;
}

bool tracepoints_start(const struct tracepoints *tracepoints, struct perf_rings *rings,
		       GError **error)
{
	for (size_t i = 0; i < COUNT; i++) {
		struct perf_event_attr attr = attr_of(tracepoints->ids[i]);
		attr.task = i == 0;
		if (!perf_rings_add(rings, attr, -1, error))
			return false;
	}
	return true;
}
