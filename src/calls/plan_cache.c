#include "calls/plan_cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <libdeflate.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/io.h"

enum {
	LAYOUT_VERSION = 1,
	SMALLEST_CACHED_TEXT = 8 << 10,
	CACHE_MAX_BYTES = 256 << 20,
	CACHE_MAX_FILES = 1000,
	KEY_BYTES = 32,
};

// The verdicts, windows and sites follow.
struct plan_header {
	uint8_t key[KEY_BYTES];
	uint32_t window_count, site_count;
	uint32_t uses_gs;
	uint32_t checksum; // Of all the rest.
};

struct plan_cache {
	int directory;
	char *name;
	uint8_t key[KEY_BYTES];
};

static bool is_private(int fd, struct stat *status)
{
	return fstat(fd, status) == 0 && status->st_uid == geteuid() &&
	       !(status->st_mode & (S_IWGRP | S_IWOTH));
}

// Makes nothing in a folder of another user's, as when sudo keeps HOME.
static int open_directory(const char *path)
{
	int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd >= 0 || errno != ENOENT || !g_path_is_absolute(path))
		return fd;
	g_autofree char *parent_path = g_path_get_dirname(path);
	g_auto(scoped_fd) parent = open_directory(parent_path);
	struct stat status;
	if (parent < 0 || fstat(parent, &status) ||
	    (status.st_uid != geteuid() && !(status.st_mode & S_ISVTX)))
		return -1;
	mkdir(path, 0700);
	return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static uint32_t checksum_functions(struct module *module)
{
	size_t count;
	const struct module_function *functions = module_functions(module, &count);
	uint64_t sum = 0;
	for (size_t i = 0; i < count; i++) {
		const struct module_function *function = &functions[i];
		uint64_t facts[] = { function->address, function->size, function->flags,
				     function->symbol != NULL };
		for (size_t k = 0; k < G_N_ELEMENTS(facts); k++)
			sum = (sum ^ sum >> 29 ^ facts[k]) * UINT64_C(0x9e3779b97f4a7c15);
	}
	return sum >> 32;
}

// The running executable stands for the planner's version, so no change to it can be forgotten.
static bool make_key(uint8_t *key, const struct plan *plan)
{
	const struct module_info *info = module_info(plan->module);
	struct stat self;
	if (stat("/proc/self/exe", &self))
		return false;
	g_autofree char *facts = g_strdup_printf(
		"%d %s %jd %jd.%ld %s %s %zu %ju %ju %zu %u %u", LAYOUT_VERSION, REARVIEW_VERSION,
		(intmax_t)self.st_size, (intmax_t)self.st_mtim.tv_sec, self.st_mtim.tv_nsec,
		info->build_id ? info->build_id : "", info->name, info->image_size,
		(uintmax_t)info->inode, (uintmax_t)info->mtime_ns, plan->function_count,
		checksum_functions(plan->module),
		info->build_id ? 0 : libdeflate_crc32(0, plan->text.bytes, plan->text.size));
	g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);
	g_checksum_update(checksum, (const uint8_t *)facts, -1);
	size_t size = KEY_BYTES;
	g_checksum_get_digest(checksum, key, &size);
	return true;
}

struct plan_cache *plan_cache_open(const struct plan *plan, const struct plan_options *options)
{
	if (options->no_cache || options->point_count || plan->text.size < SMALLEST_CACHED_TEXT)
		return NULL;
	g_autofree char *path = g_build_filename(g_get_user_cache_dir(), "rearview", "plans", NULL);
	g_autoptr(plan_cache_t) cache = g_new0(struct plan_cache, 1);
	cache->directory = open_directory(path);
	struct stat status;
	if (cache->directory < 0 || !is_private(cache->directory, &status) ||
	    !make_key(cache->key, plan))
		return NULL;
	const struct module_info *info = module_info(plan->module);
	cache->name = info->build_id ?
			      g_strndup(info->build_id, 128) :
			      g_compute_checksum_for_string(G_CHECKSUM_SHA256, info->path, -1);
	return g_steal_pointer(&cache);
}

void plan_cache_free(struct plan_cache *cache)
{
	if (!cache)
		return;
	fd_close(&cache->directory);
	g_free(cache->name);
	g_free(cache);
}

struct plan_block {
	void *data;
	size_t size;
};

enum {
	BLOCKS = 3
};

static void list_blocks(const struct plan *plan, struct plan_block blocks[static BLOCKS])
{
	blocks[0] = (struct plan_block){ plan->verdicts,
					 plan->function_count * sizeof(struct verdict) };
	blocks[1] = (struct plan_block){ plan->windows->data,
					 plan->windows->len * sizeof(struct window) };
	blocks[2] =
		(struct plan_block){ plan->sites->data, plan->sites->len * sizeof(struct site) };
}

static uint32_t checksum_all(const struct plan_header *header, const struct plan_block *blocks)
{
	uint32_t sum = libdeflate_crc32(0, (const uint8_t *)header,
					offsetof(struct plan_header, checksum));
	for (size_t i = 0; i < BLOCKS; i++) {
		if (blocks[i].size)
			sum = libdeflate_crc32(sum, blocks[i].data, blocks[i].size);
	}
	return sum;
}

static uint64_t file_size(const struct plan *plan, const struct plan_header *header)
{
	return sizeof(*header) + plan->function_count * sizeof(struct verdict) +
	       header->window_count * sizeof(struct window) +
	       header->site_count * sizeof(struct site);
}

bool plan_cache_read(const struct plan_cache *cache, struct plan *plan)
{
	g_auto(scoped_fd) fd = openat(cache->directory, cache->name,
				      O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	struct stat status;
	struct plan_header header;
	if (fd < 0 || !is_private(fd, &status) || !S_ISREG(status.st_mode) ||
	    fd_read(fd, &header, sizeof(header), cache->name, NULL) != sizeof(header) ||
	    memcmp(header.key, cache->key, KEY_BYTES) != 0 ||
	    (uint64_t)status.st_size != file_size(plan, &header))
		return false;
	g_array_set_size(plan->windows, header.window_count);
	g_array_set_size(plan->sites, header.site_count);
	struct plan_block blocks[BLOCKS];
	list_blocks(plan, blocks);
	bool whole = true;
	for (size_t i = 0; i < BLOCKS && whole; i++)
		whole = fd_read(fd, blocks[i].data, blocks[i].size, cache->name, NULL) ==
			(ssize_t)blocks[i].size;
	if (whole && checksum_all(&header, blocks) == header.checksum) {
		plan->uses_gs = header.uses_gs;
		return true;
	}
	g_array_set_size(plan->windows, 0);
	g_array_set_size(plan->sites, 0);
	return false;
}

// Removes the file that was used longest ago, if all together are too large or too many.
static bool evict_one(int directory)
{
	DIR *listing = fdopendir(openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	if (!listing)
		return false;
	g_autofree char *oldest = NULL;
	time_t oldest_time = 0;
	uint64_t total = 0, count = 0;
	for (const struct dirent *entry; (entry = readdir(listing));) {
		struct stat status;
		if (fstatat(directory, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) ||
		    !S_ISREG(status.st_mode))
			continue;
		total += status.st_size;
		count++;
		if (!oldest || status.st_atime < oldest_time) {
			g_free(oldest);
			oldest = g_strdup(entry->d_name);
			oldest_time = status.st_atime;
		}
	}
	closedir(listing);
	return oldest && (total > CACHE_MAX_BYTES || count >= CACHE_MAX_FILES) &&
	       unlinkat(directory, oldest, 0) == 0;
}

void plan_cache_write(const struct plan_cache *cache, const struct plan *plan)
{
	struct plan_block blocks[BLOCKS];
	list_blocks(plan, blocks);
	struct plan_header header = { .window_count = plan->windows->len,
				      .site_count = plan->sites->len,
				      .uses_gs = plan->uses_gs };
	memcpy(header.key, cache->key, KEY_BYTES);
	header.checksum = checksum_all(&header, blocks);
	struct rlimit limit;
	if (getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur < file_size(plan, &header))
		return;
	while (evict_one(cache->directory))
		;
	g_autofree char *temporary = g_strdup_printf("%s.%08x", cache->name, g_random_int());
	g_auto(scoped_fd) fd =
		openat(cache->directory, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0)
		return;
	bool whole = fd_write(fd, &header, sizeof(header), temporary, NULL);
	for (size_t i = 0; i < BLOCKS && whole; i++)
		whole = fd_write(fd, blocks[i].data, blocks[i].size, temporary, NULL);
	if (!whole || renameat(cache->directory, temporary, cache->directory, cache->name))
		unlinkat(cache->directory, temporary, 0);
}
