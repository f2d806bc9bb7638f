// Records with Intel PT. `perf record` drives the hardware: one for each process that is added.
#include <sys/epoll.h>
#include <unistd.h>

#include "base/io.h"
#include "perf/perf_invocation.h"
#include "perf/perf_process.h"
#include "perf/pt_snapshot.h"
#include "symbols/module.h"
#include "target/proc.h"

struct pt_recorder {
	struct source source;
	const struct source_options *options;
	struct source_host *host;
	struct perf_invocation command;
	GPtrArray *perfs;
	GArray *pids;
	struct pt_snapshot next;
};

extern const struct source_type pt_source;

static void pt_release(struct source *source)
{
	struct pt_recorder *recorder = (struct pt_recorder *)source;
	g_ptr_array_unref(recorder->perfs);
	g_array_unref(recorder->pids);
	perf_invocation_clear(&recorder->command);
	json_decref(recorder->next.files);
	json_decref(recorder->next.modules);
	json_decref(recorder->next.only_pids);
	fd_close(&source->fd);
	g_free(recorder);
}

static bool has_flag(const struct source_options *options, const char *name)
{
	return json_is_true(json_object_get(options->extra, name));
}

static bool prepare(struct pt_recorder *recorder, GError **error)
{
	const struct source_options *options = recorder->options;
	const char *program = g_getenv("MAGIC_TRACE_PERF_PATH") ?: "perf";
	struct pt_pmu pmu;
	unsigned version;
	if (options->stacks_only)
		return fail_with(
			error, ERROR_USAGE,
			"Intel PT shows only what runs while it records; leave out --source "
			"pt to take the stacks with --duration 0");
	if (!pt_pmu_probe(&pmu, error) || !perf_find_version(program, &version, error) ||
	    !perf_invocation_init(&recorder->command, program, version, &pmu, options, error))
		return false;
	if ((has_flag(options, "trace-include-kernel") || has_flag(options, "trace-kernel-only")) &&
	    geteuid() && !g_getenv("MAGIC_TRACE_PERF_IS_PRIVILEGED"))
		return fail_with(error, ERROR_DENIED,
				 "tracing the kernel takes root; use sudo, or set "
				 "MAGIC_TRACE_PERF_IS_PRIVILEGED if perf has the capabilities");
	for (size_t i = 0; i < recorder->command.notices->len; i++)
		recorder->host->notice(recorder->host, recorder->command.notices->pdata[i]);
	if (options->only || options->skip)
		recorder->host->notice(
			recorder->host,
			"Intel PT records every function; --only and --skip are ignored");
	recorder->source.fd = epoll_create1(EPOLL_CLOEXEC);
	return recorder->source.fd >= 0 || fail_errno(error, "cannot wait for perf");
}

static struct source *pt_create(const struct source_options *options, struct source_host *host,
				GError **error)
{
	struct pt_recorder *recorder = g_new(struct pt_recorder, 1);
	*recorder = (struct pt_recorder){
		.source = { .type = &pt_source, .fd = -1, .poll_at_ns = UINT64_MAX },
		.options = options,
		.host = host,
		.perfs = g_ptr_array_new_with_free_func((GDestroyNotify)perf_process_free),
		.pids = g_array_new(false, false, sizeof(pid_t)),
		.next = { .files = json_array(),
			  .modules = json_array(),
			  .only_pids = options->no_children ? json_array() : NULL,
			  .after = clock_pair_now() },
	};
	if (prepare(recorder, error))
		return &recorder->source;
	pt_release(&recorder->source);
	return NULL;
}

static bool json_array_has(const json_t *array, const json_t *value)
{
	for (size_t i = 0; i < json_array_size(array); i++)
		if (json_equal(json_array_get(array, i), value))
			return true;
	return false;
}

// Files in a container, or replaced on disk, can be reached only while the process lives. Any
// that cannot be saved is named when the decoder misses it.
static void save_modules(struct pt_recorder *recorder, pid_t pid)
{
	const struct source_options *options = recorder->options;
	pid = proc_live_id(pid);
	g_autoptr(GArray) maps = maps_read(pid, NULL);
	for (size_t i = 0; maps && i < maps->len; i++) {
		const struct mapping *mapping = &g_array_index(maps, struct mapping, i);
		if (!mapping_is_code(mapping))
			continue;
		g_autoptr(module_t) module =
			module_open_mapping(pid, mapping, options->search, NULL);
		g_autoptr(json_t) saved =
			module ? module_save(module, options->directory, NULL) : NULL;
		if (saved && !json_array_has(recorder->next.modules, saved))
			json_array_append(recorder->next.modules, saved);
	}
}

static bool is_recorded(const struct pt_recorder *recorder, pid_t pid)
{
	for (size_t i = 0; i < recorder->pids->len; i++)
		if (g_array_index(recorder->pids, pid_t, i) == pid)
			return true;
	return false;
}

// perf follows the children that come later, but must be told of those that exist.
static GArray *new_family(const struct pt_recorder *recorder, pid_t pid)
{
	GArray *family = proc_family(pid, recorder->options->no_children);
	for (size_t i = family->len; i-- > 0;)
		if (is_recorded(recorder, g_array_index(family, pid_t, i)))
			g_array_remove_index(family, i);
	return family;
}

static void print_command(struct pt_recorder *recorder, char **words)
{
	g_autofree char *line = g_strjoinv(" ", words);
	recorder->host->notice(recorder->host, line);
}

static bool pt_add_process(struct source *source, pid_t pid, bool before_exec, GError **error)
{
	struct pt_recorder *recorder = (struct pt_recorder *)source;
	g_autoptr(GArray) family = new_family(recorder, pid);
	if (!family->len)
		return true;
	g_autofree char *name = recorder->perfs->len ?
					g_strdup_printf("perf.data.%u", recorder->perfs->len) :
					g_strdup("perf.data");
	g_autofree char *output = g_build_filename(recorder->options->directory, name, NULL);
	g_auto(GStrv) words = perf_invocation_words(&recorder->command, output, family);
	if (has_flag(recorder->options, "z-print-perf-commands"))
		print_command(recorder, words);
	g_autoptr(perf_process_t) perf =
		perf_process_start(words, recorder->command.version, output, error);
	if (!perf)
		return false;
	struct epoll_event interest = { .events = EPOLLIN };
	if (perf_process_ended(perf))
		source->poll_at_ns = 0;
	else if (epoll_ctl(source->fd, EPOLL_CTL_ADD, perf_process_fd(perf), &interest) < 0)
		return fail_errno(error, "cannot wait for perf");
	g_ptr_array_add(recorder->perfs, g_steal_pointer(&perf));
	g_array_append_vals(recorder->pids, family->data, family->len);
	json_array_append_new(recorder->next.files, json_string(name));
	if (recorder->next.only_pids)
		json_array_append_new(recorder->next.only_pids, json_integer(pid));
	if (before_exec)
		recorder->next.started_pid = pid;
	for (size_t i = 0; !before_exec && i < family->len; i++)
		save_modules(recorder, g_array_index(family, pid_t, i));
	return true;
}

static bool pt_poll(struct source *source, GError **error)
{
	struct pt_recorder *recorder = (struct pt_recorder *)source;
	bool finished = recorder->perfs->len;
	for (size_t i = 0; i < recorder->perfs->len; i++) {
		if (!perf_process_poll(recorder->perfs->pdata[i], error))
			return false;
		finished &= perf_process_ended(recorder->perfs->pdata[i]);
	}
	source->finished = finished;
	source->poll_at_ns = UINT64_MAX;
	return true;
}

static bool pt_snapshot(struct source *source, struct snapshot *snapshot, GError **error)
{
	struct pt_recorder *recorder = (struct pt_recorder *)source;
	for (size_t i = 0; i < recorder->perfs->len; i++) {
		struct perf_process *perf = recorder->perfs->pdata[i];
		// What perf wrote before a failure is still worth decoding. The next poll reports
		// it.
		g_autoptr(GError) failure = NULL;
		bool was_running = !perf_process_ended(perf);
		if (!(recorder->command.snapshots ? perf_process_snapshot :
						    perf_process_stop)(perf, &failure) &&
		    was_running)
			recorder->host->notice(recorder->host, failure->message);
		if (perf_process_ended(perf))
			source->poll_at_ns = 0;
	}
	recorder->next.until = clock_pair_now();
	for (size_t i = 0; i < recorder->pids->len; i++)
		save_modules(recorder, g_array_index(recorder->pids, pid_t, i));
	bool saved =
		pt_snapshot_save(&recorder->next, recorder->options->directory, snapshot, error);
	recorder->next.after = recorder->next.until;
	return saved;
}

const struct source_type pt_source = {
	.name = "pt",
	.create = pt_create,
	.add_process = pt_add_process,
	.poll = pt_poll,
	.snapshot = pt_snapshot,
	.release = pt_release,
	.decode = pt_snapshots_decode,
};
