// Long files, through the spool and past the page cache, and back.
#include "support.h"

#include <fcntl.h>
#include <glib/gstdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/io.h"
#include "formats/bypass.h"
#include "formats/infile.h"
#include "formats/spool.h"

// Each word of the file is its own index.
static bool write_words(const char *path, uint32_t count, GError **error)
{
	g_autoptr(outfile_t) file = outfile_open(path, COMPRESSION_NONE, error);
	assert_non_null(file);
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	struct spool spool;
	spool_init(&spool, file);
	bool written = true;
	for (uint32_t word = 0; written && word < count;) {
		size_t some = g_rand_int_range(random, 1, 20000);
		some = MIN(some, count - word);
		uint32_t *words = block_room(&spool.block, some * sizeof(word));
		for (size_t i = 0; i < some; i++)
			words[i] = word++;
		spool.block.size += some * sizeof(word);
		written = g_rand_int_range(random, 0, 150) ?
				  spool_send(&spool, error) :
				  spool_flush(&spool, error) && outfile_flush(file, error);
	}
	written = written && spool_flush(&spool, error) && outfile_commit(file, error);
	spool_clear(&spool);
	return written;
}

static void assert_words(struct infile *file, uint32_t count)
{
	uint32_t word = 0;
	for (size_t wanted = 4; word < count; wanted = (wanted * 5 + 4) % INFILE_WINDOW + 4) {
		size_t size;
		const uint32_t *words = (const uint32_t *)infile_peek(file, wanted, &size, NULL);
		assert_non_null(words);
		size = MIN(size, wanted);
		assert_int_equal(size, MIN(wanted, (count - word) * sizeof(word)));
		for (size_t i = 0; i < size / sizeof(word); i++, word++)
			if (words[i] != word)
				fail_msg("word %u is %u", word, words[i]);
		infile_skip(file, size);
	}
	size_t size;
	assert_non_null(infile_peek(file, 1, &size, NULL));
	assert_int_equal(size, 0);
}

static void a_long_file_comes_back_from_the_disk(void **state)
{
	const uint32_t count = (20 << 20) + 333;
	g_autofree char *path = g_build_filename(*state, "words", NULL);
	g_autoptr(GError) error = NULL;
	write_words(path, count, &error);
	assert_no_error(error);
	g_auto(scoped_fd) fd = open(path, O_RDONLY);
	fdatasync(fd);
	posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	g_autoptr(infile_t) file = infile_open(path, true, NULL, NULL);
	g_remove(path);
	assert_words(file, count);
	assert_true(infile_rewind(file, NULL));
	assert_words(file, count);
}

static void a_size_limit_past_the_cache_is_named_and_leaves_nothing(void **state)
{
	g_autofree char *path = g_build_filename(*state, "limited", NULL);
	struct rlimit before;
	getrlimit(RLIMIT_FSIZE, &before);
	setrlimit(RLIMIT_FSIZE, &(struct rlimit){ BYPASS_FROM_BYTES + 5000001, before.rlim_max });
	g_autoptr(GError) error = NULL;
	bool written = write_words(path, BYPASS_FROM_BYTES, &error);
	setrlimit(RLIMIT_FSIZE, &before);
	assert_false(written);
	assert_error_has(error, "ulimit -f");
	assert_false(g_file_test(path, G_FILE_TEST_EXISTS));
}

// How many of a piece's bytes go directly, after this history.
static uint64_t direct_bytes(const char *folder, uint64_t cached_ns, uint64_t direct_ns)
{
	enum {
		BYTES = 1 << 20
	};
	static _Alignas(4096) char piece[BYTES];
	g_auto(scoped_fd) fd = open(folder, O_TMPFILE | O_WRONLY, 0600);
	struct bypass bypass = { { BYPASS_FROM_BYTES, cached_ns },
				 { BYPASS_FROM_BYTES, direct_ns },
				 false };
	if (fd >= 0)
		assert_int_equal(bypass_write(&bypass, fd, piece, BYTES), BYTES);
	if (fd < 0 || bypass.refused) {
		print_message("the file system of TMPDIR lacks O_TMPFILE or O_DIRECT\n");
		skip();
	}
	return bypass.direct.bytes - BYPASS_FROM_BYTES;
}

static void only_a_disk_that_keeps_up_is_written_directly(void **state)
{
	assert_int_equal(direct_bytes(*state, 1000, 1500), 1 << 20);
	assert_int_equal(direct_bytes(*state, 1000, 2500), 0);
}

static int make_folder(void **state)
{
	*state = g_dir_make_tmp("rearview-XXXXXX", NULL);
	return !*state;
}

static int remove_folder(void **state)
{
	g_autofree char *folder = *state;
	return g_rmdir(folder);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_long_file_comes_back_from_the_disk),
		cmocka_unit_test(a_size_limit_past_the_cache_is_named_and_leaves_nothing),
		cmocka_unit_test(only_a_disk_that_keeps_up_is_written_directly),
	};
	return cmocka_run_group_tests(tests, make_folder, remove_folder);
}
