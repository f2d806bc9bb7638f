// The buffer is mapped twice in a row, so bytes that wrap round its end are still in one piece. A
// side that must wait says so, and sleeps on a socket, which also tells it when the other has gone.
#include "base/conduit.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/io.h"

enum {
	SIDES_BYTES = 4096,
	MAPPED_BYTES = SIDES_BYTES + 2 * CONDUIT_BYTES,
};

enum {
	READER,
	WRITER
};

struct side {
	_Alignas(64) _Atomic uint64_t done; // Bytes ever written, or skipped.
	_Atomic bool sleeps;
};

struct conduit {
	struct side *sides; // The start of the mapping.
	char *buffer;
	int sockets[2];
	int side;
	bool alone;
};

static bool map_buffer(struct conduit *conduit)
{
	void *start =
		mmap(NULL, MAPPED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (start == MAP_FAILED)
		return false;
	conduit->sides = start;
	conduit->buffer = (char *)start + SIDES_BYTES;
	return mremap(conduit->buffer, 0, CONDUIT_BYTES, MREMAP_MAYMOVE | MREMAP_FIXED,
		      conduit->buffer + CONDUIT_BYTES) != MAP_FAILED;
}

struct conduit *conduit_new(GError **error)
{
	g_autoptr(conduit_t) conduit = g_new(struct conduit, 1);
	*conduit = (struct conduit){ .sockets = { -1, -1 } };
	if (map_buffer(conduit) &&
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, conduit->sockets) == 0)
		return g_steal_pointer(&conduit);
	error_set_errno(error, "cannot make a buffer to share with the recording process");
	return NULL;
}

void conduit_choose_side(struct conduit *conduit, bool writes)
{
	conduit->side = writes ? WRITER : READER;
	fd_close(&conduit->sockets[!conduit->side]);
}

void conduit_close(struct conduit *conduit)
{
	fd_close(&conduit->sockets[READER]);
	fd_close(&conduit->sockets[WRITER]);
}

void conduit_free(struct conduit *conduit)
{
	if (!conduit)
		return;
	conduit_close(conduit);
	if (conduit->sides)
		munmap(conduit->sides, MAPPED_BYTES);
	g_free(conduit);
}

// What this side may go on with: bytes to read, or room to write.
static size_t at_hand(const struct conduit *conduit)
{
	size_t held = conduit->sides[WRITER].done - conduit->sides[READER].done;
	if (conduit->side == READER)
		return held;
	return conduit->alone ? CONDUIT_BYTES : CONDUIT_BYTES - held;
}

static void await(struct conduit *conduit, size_t wanted)
{
	while (at_hand(conduit) < wanted && !conduit->alone) {
		conduit->sides[conduit->side].sleeps = true;
		char calls[16];
		if (at_hand(conduit) < wanted)
			conduit->alone = TEMP_FAILURE_RETRY(read(conduit->sockets[conduit->side],
								 calls, sizeof(calls))) <= 0;
	}
}

static void advance(struct conduit *conduit, size_t size)
{
	struct side *other = &conduit->sides[!conduit->side];
	conduit->sides[conduit->side].done += size;
	if (other->sleeps && atomic_exchange(&other->sleeps, false))
		send(conduit->sockets[conduit->side], "", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

static void *place(const struct conduit *conduit)
{
	return conduit->buffer + conduit->sides[conduit->side].done % CONDUIT_BYTES;
}

void *conduit_room(struct conduit *conduit, size_t *size)
{
	// With no events asked for, poll() reports only a hang-up.
	if (at_hand(conduit) < CONDUIT_BYTES / 4)
		conduit->alone = poll(&(struct pollfd){ .fd = conduit->sockets[WRITER] }, 1, 0) > 0;
	*size = at_hand(conduit);
	return place(conduit);
}

void conduit_send(struct conduit *conduit, size_t size)
{
	if (size)
		advance(conduit, size);
}

void conduit_await_room(struct conduit *conduit)
{
	await(conduit, 1);
}

const void *conduit_peek(struct conduit *conduit, size_t wanted, size_t *size)
{
	g_assert(wanted <= CONDUIT_BYTES);
	await(conduit, wanted);
	*size = at_hand(conduit);
	return place(conduit);
}

void conduit_skip(struct conduit *conduit, size_t size)
{
	if (size)
		advance(conduit, size);
}
