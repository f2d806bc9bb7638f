#include "source/perf_rings.h"

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"

enum {
	PAGE_BYTES = 4096,
	LEAST_BYTES = 16 * PAGE_BYTES,
	// The kernel's head shares a cache line with our tail, so that is not stored for each
	// record.
	RELEASE_BYTES = 4 * PAGE_BYTES,
	PREFETCH_BYTES = 1024,
	ID_BYTES = 24, // pid, tid, time and id.
};

struct ring {
	int cpu;
	int fd; // An event that never fires, so that the ring outlasts every thread.
	struct perf_event_mmap_page *control;
	uint64_t head, tail;
	uint64_t released; // The tail that the kernel knows.
	uint64_t next_ns; // The time of the record at `tail`, or UINT64_MAX.
};

struct perf_rings {
	GArray *rings;
	size_t bytes;
	bool was_full;
	int epoll_fd;
	GArray *fds; // For each event, one for each ring.
	GHashTable *event_of_id;
	uint8_t whole[UINT16_MAX]; // A record that wraps around, put together.
};

static int open_event(struct perf_event_attr attr, pid_t tid, int cpu)
{
	attr.size = sizeof(attr);
	attr.use_clockid = attr.sample_id_all = true;
	attr.clockid = CLOCK_MONOTONIC_RAW;
	return syscall(SYS_perf_event_open, &attr, tid, cpu, -1, PERF_FLAG_FD_CLOEXEC);
}

static bool fail_refused(int number, GError **error)
{
	g_autofree char *level = file_text("/proc/sys/kernel/perf_event_paranoid");
	if (number == EACCES && level && strtol(level, NULL, 10) > 2)
		return fail_with(
			error, ERROR_DENIED,
			"perf events are forbidden, as kernel.perf_event_paranoid is %s; allow them with `sudo sysctl kernel.perf_event_paranoid=2`",
			level);
	if (number == EACCES || number == EPERM)
		return fail_with(
			error, ERROR_DENIED,
			"perf events are forbidden by a seccomp filter or a security module; in a container, add the capability PERFMON");
	return fail_with(error, ERROR_UNSUPPORTED, "perf events do not work on this kernel: %s",
			 g_strerror(number));
}

static void close_rings(struct perf_rings *rings)
{
	for (size_t i = 0; i < rings->rings->len; i++) {
		struct ring *ring = &g_array_index(rings->rings, struct ring, i);
		munmap(ring->control, PAGE_BYTES + rings->bytes);
		close(ring->fd);
	}
	g_array_set_size(rings->rings, 0);
}

// Leaves no ring open if they are too large.
static bool open_rings(struct perf_rings *rings, GError **error)
{
	struct perf_event_attr attr = { .type = PERF_TYPE_SOFTWARE,
					.config = PERF_COUNT_SW_DUMMY,
					.disabled = true,
					.exclude_kernel = true,
					.exclude_hv = true,
					.watermark = true,
					.wakeup_watermark = rings->bytes / 8 };
	for (int cpu = 0, cpus = get_nprocs_conf(); cpu < cpus; cpu++) {
		g_autofree char *online = file_text("/sys/devices/system/cpu/cpu%d/online", cpu);
		if (online && *online == '0')
			continue;
		// The first event on a task waits for an RCU grace period; one on a CPU does not.
		struct ring ring = { .cpu = cpu, .fd = open_event(attr, -1, cpu) };
		if (ring.fd < 0)
			ring.fd = open_event(attr, 0, cpu);
		if (ring.fd < 0 && errno == ENODEV)
			continue;
		if (ring.fd < 0)
			return fail_refused(errno, error);
		ring.control = mmap(NULL, PAGE_BYTES + rings->bytes, PROT_READ | PROT_WRITE,
				    MAP_SHARED, ring.fd, 0);
		if (ring.control == MAP_FAILED) {
			close(ring.fd);
			close_rings(rings);
			break;
		}
		g_array_append_val(rings->rings, ring);
		epoll_ctl(rings->epoll_fd, EPOLL_CTL_ADD, ring.fd,
			  &(struct epoll_event){ .events = EPOLLIN });
	}
	return true;
}

struct perf_rings *perf_rings_new(size_t most_bytes, GError **error)
{
	g_autoptr(perf_rings_t) rings = g_new0(struct perf_rings, 1);
	rings->rings = g_array_new(false, false, sizeof(struct ring));
	rings->fds = g_array_new(false, false, sizeof(int));
	rings->event_of_id = g_hash_table_new(NULL, NULL);
	rings->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	for (rings->bytes = MAX(most_bytes, LEAST_BYTES); rings->bytes >= LEAST_BYTES;
	     rings->bytes /= 2) {
		if (!open_rings(rings, error))
			return NULL;
		if (rings->rings->len)
			return g_steal_pointer(&rings);
	}
	g_set_error(
		error, REARVIEW_ERROR, ERROR_DENIED,
		"no locked memory is left for perf events; raise `ulimit -l`, or kernel.perf_event_mlock_kb");
	return NULL;
}

void perf_rings_free(struct perf_rings *rings)
{
	if (!rings)
		return;
	perf_rings_truncate(rings, 0);
	close_rings(rings);
	fd_close(&rings->epoll_fd);
	g_array_unref(rings->rings);
	g_array_unref(rings->fds);
	g_hash_table_unref(rings->event_of_id);
	g_free(rings);
}

size_t perf_rings_bytes(const struct perf_rings *rings)
{
	return rings->bytes;
}

int perf_rings_fd(const struct perf_rings *rings)
{
	return rings->epoll_fd;
}

size_t perf_rings_count(const struct perf_rings *rings)
{
	return rings->fds->len / rings->rings->len;
}

void perf_rings_truncate(struct perf_rings *rings, size_t count)
{
	while (rings->fds->len > count * rings->rings->len) {
		close(g_array_index(rings->fds, int, rings->fds->len - 1));
		g_array_set_size(rings->fds, rings->fds->len - 1);
	}
}

static bool has_hung_up(const int *fds, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		struct pollfd state = { .fd = fds[i] };
		if (poll(&state, 1, 0) < 1 || !(state.revents & POLLHUP))
			return false;
	}
	return true;
}

void perf_rings_prune(struct perf_rings *rings)
{
	size_t each = rings->rings->len;
	for (size_t event = perf_rings_count(rings); event--;) {
		const int *fds = &g_array_index(rings->fds, int, event *each);
		if (!has_hung_up(fds, each))
			continue;
		for (size_t i = 0; i < each; i++)
			close(fds[i]);
		g_array_remove_range(rings->fds, event * each, each);
	}
	g_hash_table_remove_all(rings->event_of_id);
}

bool perf_rings_accept(const struct perf_rings *rings, struct perf_event_attr attr)
{
	attr.disabled = true;
	for (size_t i = 0; i < rings->rings->len; i++) {
		g_auto(scoped_fd) fd =
			open_event(attr, 0, g_array_index(rings->rings, struct ring, i).cpu);
		if (fd < 0)
			return false;
	}
	return true;
}

static bool fail_thread(int number, pid_t tid, GError **error)
{
	if (number == EACCES || number == EPERM)
		return fail_with(
			error, ERROR_DENIED,
			"perf events may not observe process %d, which is another user's or has more privileges; run rearview as root",
			tid);
	if (number == EMFILE)
		return fail_with(
			error, ERROR_FAILED,
			"perf events need a descriptor for each thread and CPU; raise `ulimit -Hn`");
	errno = number;
	return fail_errno(error, "cannot open a perf event for thread %d", tid);
}

bool perf_rings_add(struct perf_rings *rings, struct perf_event_attr attr, pid_t tid,
		    GError **error)
{
	size_t event = perf_rings_count(rings);
	for (size_t i = 0; i < rings->rings->len; i++) {
		const struct ring *ring = &g_array_index(rings->rings, struct ring, i);
		int fd = open_event(attr, tid, ring->cpu);
		if (fd >= 0)
			g_array_append_val(rings->fds, fd);
		uint64_t id;
		if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd) < 0 ||
		    ioctl(fd, PERF_EVENT_IOC_ID, &id) < 0) {
			int number = errno;
			perf_rings_truncate(rings, event);
			return fail_thread(number, tid, error);
		}
		g_hash_table_insert(rings->event_of_id, GSIZE_TO_POINTER(id),
				    GSIZE_TO_POINTER(event));
	}
	return true;
}

uint64_t perf_rings_lost(const struct perf_rings *rings)
{
	uint64_t lost = 0, words[2]; // The event's own count comes first.
	for (size_t i = 0; i < rings->fds->len; i++)
		if (read(g_array_index(rings->fds, int, i), words, sizeof(words)) == sizeof(words))
			lost += words[1];
	return lost;
}

bool perf_rings_were_full(const struct perf_rings *rings)
{
	return rings->was_full;
}

static const uint8_t *ring_data(const struct ring *ring)
{
	return (const uint8_t *)ring->control + PAGE_BYTES;
}

// Records are aligned to words, so no word wraps around.
static uint64_t ring_word(const struct perf_rings *rings, const struct ring *ring, uint64_t offset)
{
	uint64_t word;
	memcpy(&word, ring_data(ring) + ((ring->tail + offset) & (rings->bytes - 1)), sizeof(word));
	return word;
}

static struct perf_event_header ring_header(const struct perf_rings *rings, const struct ring *ring)
{
	struct perf_event_header header;
	memcpy(&header, ring_data(ring) + (ring->tail & (rings->bytes - 1)), sizeof(header));
	return header;
}

// The identifying fields lead a sample, and trail every other record.
static size_t id_offset(struct perf_event_header header)
{
	return header.type == PERF_RECORD_SAMPLE ? sizeof(header) : (size_t)header.size - ID_BYTES;
}

// A ring is fullest just before room is made, however long the reading was held up.
static void ring_release(struct perf_rings *rings, struct ring *ring)
{
	__atomic_store_n(&ring->control->data_tail, ring->tail, __ATOMIC_RELEASE);
	uint64_t head = __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE);
	rings->was_full |= head - ring->released + UINT16_MAX > rings->bytes;
	ring->released = ring->tail;
}

static void ring_peek(const struct perf_rings *rings, struct ring *ring)
{
	ring->next_ns = UINT64_MAX;
	if (ring->tail == ring->head)
		return;
	struct perf_event_header header = ring_header(rings, ring);
	if (header.size >= sizeof(header) + ID_BYTES && header.size <= ring->head - ring->tail)
		ring->next_ns = ring_word(rings, ring, id_offset(header) + 8);
	else
		ring->tail = ring->head;
}

static void ring_visit(struct perf_rings *rings, struct ring *ring, perf_record_visitor *visit,
		       void *context)
{
	struct perf_event_header header = ring_header(rings, ring);
	size_t at = ring->tail & (rings->bytes - 1), straight = rings->bytes - at;
	const uint8_t *data = ring_data(ring) + at;
	// The ring was mostly written on another CPU.
	__builtin_prefetch(data + PREFETCH_BYTES);
	__builtin_prefetch(data + PREFETCH_BYTES + 64);
	if (header.size > straight) {
		memcpy(rings->whole, data, straight);
		memcpy(rings->whole + straight, ring_data(ring), header.size - straight);
		data = rings->whole;
	}
	uint64_t task = ring_word(rings, ring, id_offset(header));
	uint64_t id = ring_word(rings, ring, id_offset(header) + 16);
	data += sizeof(header) + (header.type == PERF_RECORD_SAMPLE ? ID_BYTES : 0);
	struct perf_record record = {
		.type = header.type,
		.misc = header.misc,
		.cpu = ring->cpu,
		.pid = (pid_t)task,
		.tid = (pid_t)(task >> 32),
		.time_ns = ring->next_ns,
		.id = id,
		.body = cursor_over(data, header.size - sizeof(header) - ID_BYTES, "a perf record"),
	};
	visit(&record, context);
	ring->tail += header.size;
	if (ring->tail - ring->released >= RELEASE_BYTES)
		ring_release(rings, ring);
	ring_peek(rings, ring);
}

__attribute__((flatten)) uint64_t perf_rings_read(struct perf_rings *rings,
						  perf_record_visitor *visit, void *context)
{
	// What caused a record from before this moment is in its ring by the time the heads are
	// read.
	uint64_t now = clock_now_ns();
	struct ring *first = (void *)rings->rings->data, *end = first + rings->rings->len;
	for (struct ring *ring = first; ring < end; ring++) {
		ring->head = __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE);
		ring_peek(rings, ring);
	}
	for (;;) {
		struct ring *earliest = first;
		for (struct ring *ring = first + 1; ring < end; ring++)
			if (ring->next_ns < earliest->next_ns)
				earliest = ring;
		if (earliest->next_ns > now)
			break;
		ring_visit(rings, earliest, visit, context);
	}
	for (struct ring *ring = first; ring < end; ring++)
		if (ring->tail != ring->released)
			ring_release(rings, ring);
	return now;
}

size_t perf_rings_event(const struct perf_rings *rings, const struct perf_record *record)
{
	return GPOINTER_TO_SIZE(
		g_hash_table_lookup(rings->event_of_id, GSIZE_TO_POINTER(record->id)));
}
