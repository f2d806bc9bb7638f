#include "record/workdir.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/io.h"

#define MANIFEST "rearview.json"
#define TEMPORARY_PREFIX "rearview-"
#define FOLDER_PREFIX "recording-"
#define CLAIM "disposable.lock"

enum {
	LAYOUT_VERSION = 1,
	LARGEST_MANIFEST = 256 << 20,
};

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	remove(path);
	return 0;
}

static void remove_tree(const char *path)
{
	nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

// The lock lasts until the last process of the recording ends, in whatever way. The file gets
// its name only once it is locked. Without locks there is no claim, and the folder is never swept.
static int claim(const char *folder)
{
	g_autofree char *draft = g_build_filename(folder, CLAIM ".new", NULL);
	g_autofree char *path = g_build_filename(folder, CLAIM, NULL);
	int fd = open(draft, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
	if (fd >= 0 && (flock(fd, LOCK_EX | LOCK_NB) < 0 || rename(draft, path) < 0)) {
		unlink(draft);
		fd_close(&fd);
	}
	return fd;
}

static bool is_abandoned(const char *folder)
{
	struct stat status;
	if (lstat(folder, &status) < 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid() ||
	    status.st_mode & (S_IWGRP | S_IWOTH))
		return false;
	g_autofree char *path = g_build_filename(folder, CLAIM, NULL);
	g_auto(scoped_fd) fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
	// Its owner may have given up the claim, and ended, since the file was opened.
	return fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0 && access(path, F_OK) == 0;
}

// Removes what recordings left behind whose processes were all killed.
static void sweep(const char *parent, const char *prefix)
{
	g_autoptr(GDir) listing = g_dir_open(parent, 0, NULL);
	for (const char *name; listing && (name = g_dir_read_name(listing));) {
		if (!g_str_has_prefix(name, prefix))
			continue;
		g_autofree char *folder = g_build_filename(parent, name, NULL);
		if (is_abandoned(folder))
			remove_tree(folder);
	}
}

static const char *disposable_folder(const struct workdir *workdir)
{
	return workdir->temporary ? workdir->path : workdir->data;
}

bool workdir_create(struct workdir *workdir, const char *path, GError **error)
{
	sweep(path ?: g_get_tmp_dir(), path ? FOLDER_PREFIX : TEMPORARY_PREFIX);
	g_autofree char *top =
		path ? g_strdup(path) :
		       g_build_filename(g_get_tmp_dir(), TEMPORARY_PREFIX "XXXXXX", NULL);
	if (path ? g_mkdir_with_parents(top, 0775) < 0 : !g_mkdtemp(top))
		return path ? fail_errno(error, "cannot make the working directory %s", path) :
			      fail_with(
				      error, ERROR_FAILED,
				      "cannot make a folder in %s: %s; set TMPDIR, or use --working-directory",
				      g_get_tmp_dir(), g_strerror(errno));
	// For its owner alone: a recording holds pieces of the program's memory.
	g_autofree char *data = g_build_filename(top, FOLDER_PREFIX "XXXXXX", NULL);
	if (!g_mkdtemp(data)) {
		error_set_errno(error, "cannot write in the working directory %s", top);
		if (!path)
			remove_tree(top);
		return false;
	}
	*workdir = (struct workdir){ g_steal_pointer(&top), g_steal_pointer(&data),
				     .temporary = !path };
	workdir->claim_fd = claim(disposable_folder(workdir));
	return true;
}

void workdir_keep(const struct workdir *workdir)
{
	g_autofree char *path = g_build_filename(disposable_folder(workdir), CLAIM, NULL);
	unlink(path);
}

// The folder of the recording that the manifest describes, or NULL.
static char *saved_folder(const char *path)
{
	g_auto(workdir_t) saved = { 0 };
	g_autoptr(json_t) manifest = workdir_load(&saved, path, NULL);
	return manifest ? g_strdup(saved.data) : NULL;
}

bool workdir_is_saved(const struct workdir *workdir)
{
	g_autofree char *saved = saved_folder(workdir->path);
	return g_strcmp0(saved, workdir->data) == 0;
}

void workdir_tidy(const struct workdir *workdir)
{
	if (workdir->path && (workdir->temporary || !workdir_is_saved(workdir)))
		remove_tree(disposable_folder(workdir));
}

void workdir_clear(struct workdir *workdir)
{
	if (workdir->path)
		fd_close(&workdir->claim_fd);
	g_clear_pointer(&workdir->path, g_free);
	g_clear_pointer(&workdir->data, g_free);
}

char *workdir_snapshot_path(const struct workdir *workdir, uint32_t number)
{
	return g_strdup_printf("%s/snapshot-%u", workdir->data, number);
}

void workdir_remove_snapshot(const struct workdir *workdir, uint32_t number)
{
	g_autofree char *path = workdir_snapshot_path(workdir, number);
	remove_tree(path);
}

bool workdir_save(const struct workdir *workdir, json_t *manifest, GError **error)
{
	json_object_set_new(manifest, "version", json_integer(LAYOUT_VERSION));
	json_object_set_new(manifest, "folder", json_string(strrchr(workdir->data, '/') + 1));
	g_autofree char *previous = saved_folder(workdir->path);
	g_autofree char *draft = g_build_filename(workdir->data, MANIFEST, NULL);
	g_autofree char *path = g_build_filename(workdir->path, MANIFEST, NULL);
	if (!workdir->temporary)
		workdir_keep(workdir);
	if (json_dump_file(manifest, draft, JSON_INDENT(1)) < 0 || rename(draft, path) < 0)
		return fail_errno(error, "cannot write %s", path);
	if (previous && strcmp(previous, workdir->data) != 0)
		remove_tree(previous);
	return true;
}

bool workdir_is_ours(const char *path)
{
	g_autofree char *manifest = g_build_filename(path, MANIFEST, NULL);
	return g_file_test(manifest, G_FILE_TEST_EXISTS);
}

static bool check_layout(const json_t *manifest, const char *file, GError **error)
{
	json_int_t version = json_integer_value(json_object_get(manifest, "version"));
	if (version > LAYOUT_VERSION)
		return fail_with(
			error, ERROR_UNSUPPORTED,
			"%s is from a later release (layout %lld); decode it with that one", file,
			version);
	const char *folder = json_string_value(json_object_get(manifest, "folder"));
	return (version > 0 && folder && g_str_has_prefix(folder, FOLDER_PREFIX) &&
		!strchr(folder, '/')) ||
	       fail_with(error, ERROR_DAMAGED, "%s is damaged: it names no recording; record again",
			 file);
}

json_t *workdir_load(struct workdir *workdir, const char *path, GError **error)
{
	g_autofree char *file = g_build_filename(path, MANIFEST, NULL);
	struct stat status;
	if (stat(file, &status) < 0) {
		error_set_errno(error, "cannot read %s", file);
		return NULL;
	}
	json_error_t problem = { .text = "it is not a file of a plausible size" };
	g_autoptr(json_t) manifest = S_ISREG(status.st_mode) && status.st_size <= LARGEST_MANIFEST ?
					     json_load_file(file, 0, &problem) :
					     NULL;
	if (!manifest) {
		g_set_error(error, REARVIEW_ERROR, ERROR_DAMAGED,
			    "cannot read %s: %s; record again", file, problem.text);
		return NULL;
	}
	if (!check_layout(manifest, file, error))
		return NULL;
	workdir->claim_fd = -1;
	workdir->path = g_strdup(path);
	workdir->data = g_build_filename(
		path, json_string_value(json_object_get(manifest, "folder")), NULL);
	return g_steal_pointer(&manifest);
}
