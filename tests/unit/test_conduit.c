#include "support.h"

#include <sys/wait.h>
#include <unistd.h>

#include "base/conduit.h"
#include "calls/replay/records.h"

static uint8_t byte_at(size_t offset)
{
	return offset * 2654435761U >> 13;
}

static void send_all(struct conduit *conduit, const void *data, size_t size)
{
	for (size_t done = 0, count; done < size; done += count) {
		conduit_await_room(conduit);
		void *room = conduit_room(conduit, &count);
		count = MIN(count, size - done);
		memcpy(room, (const char *)data + done, count);
		conduit_send(conduit, count);
	}
}

// The child sends `bytes` and exits.
static pid_t fork_writer(struct conduit *conduit, const GByteArray *bytes)
{
	pid_t pid = fork();
	assert_true(pid >= 0);
	conduit_choose_side(conduit, pid == 0);
	if (pid)
		return pid;
	send_all(conduit, bytes->data, bytes->len);
	_exit(0);
}

static void assert_exits(pid_t pid)
{
	int status;
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_int_equal(status, 0);
}

static void append_pattern(GByteArray *bytes, size_t size)
{
	size_t start = bytes->len;
	g_byte_array_set_size(bytes, start + size);
	for (size_t i = 0; i < size; i++)
		bytes->data[start + i] = byte_at(i);
}

static void bytes_come_whole_across_the_wrap(void **state)
{
	g_autoptr(GByteArray) bytes = g_byte_array_new();
	append_pattern(bytes, (size_t)5 * CONDUIT_BYTES + 77);
	g_autoptr(conduit_t) conduit = conduit_new(NULL);
	pid_t writer = fork_writer(conduit, bytes);
	size_t at = 0, size;
	for (size_t wanted = 1; at < bytes->len; wanted = wanted * 7 % CONDUIT_BYTES + 1) {
		const void *found = conduit_peek(conduit, wanted, &size);
		size = MIN(size, wanted);
		assert_int_equal(size, MIN(wanted, bytes->len - at));
		assert_memory_equal(found, bytes->data + at, size);
		conduit_skip(conduit, size);
		at += size;
	}
	conduit_peek(conduit, 1, &size);
	assert_int_equal(size, 0);
	assert_exits(writer);
}

static void a_reader_that_leaves_holds_up_no_writer(void **state)
{
	g_autoptr(GByteArray) bytes = g_byte_array_new();
	append_pattern(bytes, (size_t)3 * CONDUIT_BYTES);
	g_autoptr(conduit_t) conduit = conduit_new(NULL);
	pid_t writer = fork_writer(conduit, bytes);
	size_t size;
	conduit_peek(conduit, CONDUIT_BYTES, &size);
	conduit_close(conduit);
	assert_exits(writer);
}

static void records_of_any_size_pass_and_a_cut_one_is_the_end(void **state)
{
	const uint32_t sizes[] = {
		0, 13, CONDUIT_BYTES, 2 * CONDUIT_BYTES + 5, 8, CONDUIT_BYTES + 1, 800
	};
	g_autoptr(GByteArray) bytes = g_byte_array_new();
	g_byte_array_append(bytes, (const uint8_t *)JOURNAL_MAGIC, strlen(JOURNAL_MAGIC));
	for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++) {
		struct journal_header header = { i + 1, sizes[i] };
		g_byte_array_append(bytes, (const uint8_t *)&header, sizeof(header));
		append_pattern(bytes, sizes[i] + -sizes[i] % 8);
	}
	g_byte_array_set_size(bytes, bytes->len - 1);
	g_autoptr(conduit_t) conduit = conduit_new(NULL);
	pid_t writer = fork_writer(conduit, bytes);

	g_autoptr(GByteArray) pattern = g_byte_array_new();
	append_pattern(pattern, (size_t)3 * CONDUIT_BYTES);
	g_autoptr(records_t) records = records_of_stream(conduit, "the stream");
	uint32_t type;
	struct cursor payload;
	for (size_t i = 0; i + 1 < G_N_ELEMENTS(sizes); i++) {
		assert_true(records_next(records, &type, &payload, NULL));
		assert_int_equal(type, i + 1);
		assert_int_equal(payload.size, sizes[i]);
		assert_int_equal((uintptr_t)payload.data % 8, 0);
		assert_memory_equal(payload.data, pattern->data, sizes[i]);
	}
	assert_true(records_next(records, &type, &payload, NULL));
	assert_int_equal(type, 0);
	assert_exits(writer);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(bytes_come_whole_across_the_wrap),
		cmocka_unit_test(a_reader_that_leaves_holds_up_no_writer),
		cmocka_unit_test(records_of_any_size_pass_and_a_cut_one_is_the_end),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
