// Finding the areas in a process, which here is the test's own.
#include "support.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/io.h"
#include "calls/live/area.h"

enum {
	PAGE_BYTES = 4096,
	MAPPED_PAGES = 16,
	VERSION_AT = 16,
};

static struct target_process self;
static uint64_t mapped;

static int map_code(void **state)
{
	self.memory_fd = open("/proc/self/mem", O_RDWR | O_CLOEXEC);
	mapped = (uintptr_t)mmap(NULL, MAPPED_PAGES * PAGE_BYTES, PROT_READ | PROT_WRITE,
				 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	return 0;
}

static int unmap_code(void **state)
{
	fd_close(&self.memory_fd);
	return munmap((void *)mapped, MAPPED_PAGES * PAGE_BYTES);
}

static struct address_range begin_area(uint64_t first_page, uint64_t end_page)
{
	struct address_range area = { mapped + first_page * PAGE_BYTES,
				      mapped + end_page * PAGE_BYTES };
	assert_true(area_begin(&self, area, NULL));
	return area;
}

static GArray *find_areas(GError **error)
{
	assert_int_equal(mprotect((void *)mapped, MAPPED_PAGES * PAGE_BYTES, PROT_READ | PROT_EXEC),
			 0);
	g_autoptr(GArray) maps = maps_read(getpid(), NULL);
	return area_find_all(&self, maps, error);
}

static void test_areas_among_memory_with_no_header(void **state)
{
	struct address_range areas[] = { begin_area(3, 5), begin_area(5, 9), begin_area(12, 16) };
	g_autoptr(GArray) found = find_areas(NULL);
	assert_int_equal(found->len, G_N_ELEMENTS(areas));
	assert_memory_equal(found->data, areas, sizeof(areas));
}

static void test_later_layout_is_not_passed_over(void **state)
{
	++*(uint64_t *)(begin_area(0, 2).start + VERSION_AT);
	g_autoptr(GError) error = NULL;
	assert_null(find_areas(&error));
	assert_error_has(error, "later release (layout 2)");
}

static void test_memory_that_is_not_open_is_not_taken_for_empty(void **state)
{
	begin_area(0, 2);
	fd_close(&self.memory_fd);
	g_autoptr(GError) error = NULL;
	assert_null(find_areas(&error));
	assert_error_has(error, "cannot be opened");
}

#define AREA_TEST(test) cmocka_unit_test_setup_teardown(test, map_code, unmap_code)

int main(void)
{
	const struct CMUnitTest tests[] = {
		AREA_TEST(test_areas_among_memory_with_no_header),
		AREA_TEST(test_later_layout_is_not_passed_over),
		AREA_TEST(test_memory_that_is_not_open_is_not_taken_for_empty),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
