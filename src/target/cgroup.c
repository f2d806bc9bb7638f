#include "target/cgroup.h"

#include <stdlib.h>
#include <string.h>

#include "base/io.h"

#define ROOT "/sys/fs/cgroup"

char **cgroup_folders(pid_t pid, const char *controller)
{
	g_autofree char *text = file_text("/proc/%d/cgroup", pid);
	g_auto(GStrv) lines = g_strsplit(text ? text : "", "\n", 0);
	g_autofree char *folder = NULL;
	for (char **line = lines; *line; line++) {
		g_auto(GStrv) fields = g_strsplit(*line, ":", 3);
		if (g_strv_length(fields) < 3)
			continue;
		g_auto(GStrv) names = g_strsplit(fields[1], ",", 0);
		if (g_strv_contains((const char *const *)names, controller) ||
		    (!*names && !folder)) {
			g_free(folder);
			folder = g_build_filename(ROOT, fields[1], fields[2], NULL);
		}
	}
	g_autoptr(GStrvBuilder) folders = g_strv_builder_new();
	for (; folder && strlen(folder) >= strlen(ROOT); *strrchr(folder, '/') = 0)
		if (g_file_test(folder, G_FILE_TEST_IS_DIR) && !g_str_has_suffix(folder, "/"))
			g_strv_builder_add(folders, folder);
	return g_strv_builder_end(folders);
}

uint64_t cgroup_spare_memory(pid_t pid)
{
	// The files of the limit and of the use, and the statistic of what is easily reclaimed.
	static const char *const versions[][3] = {
		{ "memory.max", "memory.current", "\ninactive_file " },
		{ "memory.limit_in_bytes", "memory.usage_in_bytes", "\ntotal_inactive_file " },
	};
	uint64_t spare = UINT64_MAX;
	g_auto(GStrv) folders = cgroup_folders(pid, "memory");
	for (char **folder = folders; *folder; folder++) {
		for (size_t i = 0; i < G_N_ELEMENTS(versions); i++) {
			g_autofree char *limit_text = file_text("%s/%s", *folder, versions[i][0]);
			uint64_t limit = limit_text ? strtoull(limit_text, NULL, 10) : 0;
			if (!limit || limit >> 62)
				continue;
			g_autofree char *used_text = file_text("%s/%s", *folder, versions[i][1]);
			g_autofree char *statistics = file_text("%s/memory.stat", *folder);
			const char *idle = statistics ? strstr(statistics, versions[i][2]) : NULL;
			uint64_t used = used_text ? strtoull(used_text, NULL, 10) : 0;
			uint64_t reclaimable =
				idle ? strtoull(idle + strlen(versions[i][2]), NULL, 10) : 0;
			used -= MIN(used, reclaimable);
			spare = MIN(spare, limit - MIN(used, limit));
		}
	}
	return spare;
}
