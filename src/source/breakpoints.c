#include "source/breakpoints.h"

#include <asm/perf_regs.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/hw_breakpoint.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "source/breakpoint_sites.h"
#include "source/perf_rings.h"
#include "target/proc.h"

#define BIT(name) (UINT64_C(1) << PERF_REG_X86_##name)
#define REGISTERS                                                                                  \
	(BIT(AX) | BIT(BX) | BIT(CX) | BIT(DX) | BIT(SI) | BIT(DI) | BIT(SP) | BIT(IP) | BIT(R8) | \
	 BIT(R9) | BIT(R14))

enum {
	RING_BYTES = 256 << 10,
	MOST_FRAMES = 1 << 16,
};

struct armed_site {
	struct breakpoint_site site; // With the process's address.
	uint64_t since_ns;
	uint64_t until_ns; // When its code was found to be gone; or 0.
};

struct process {
	GArray *sites; // Of struct armed_site.
	bool dirty; // Its code has changed since the sites were set.
	bool complained;
	bool main_ended; // Other threads may go on.
	bool gone; // So the next reading has the last of its records.
};

// A timed call in progress. A goroutine may go on in another thread, so in Go `stack` is the
// goroutine, and `tid` the thread in which the call began.
struct frame {
	uint32_t stack, watch;
	pid_t owner; // The thread; in Go the process, negated. These three are the key.
	pid_t tid;
	uint64_t sp, return_address;
	uint64_t gone_ns; // When it was found to have been left with no exit; or 0.
};

struct module_sites {
	GArray *as[2]; // As a library, and as the main program.
};

struct breakpoints {
	const struct source_options *options;
	struct source_host *host;
	struct perf_rings *rings;
	bool knows_exec; // The kernel removes breakpoints at exec: Linux 5.13.
	GHashTable *processes; // By pid.
	GHashTable *modules; // From struct module to struct module_sites.
	GHashTable *frames;
	GHashTable *threads; // From the tids that events were reported for to their pids.
	size_t events_kept; // By the last pruning.
};

static void process_free(void *process)
{
	g_array_unref(((struct process *)process)->sites);
	g_free(process);
}

static void module_sites_free(void *data)
{
	struct module_sites *sites = data;
	g_clear_pointer(&sites->as[0], g_array_unref);
	g_clear_pointer(&sites->as[1], g_array_unref);
	g_free(sites);
}

static unsigned frame_hash(const void *data)
{
	const struct frame *frame = data;
	return frame->stack + frame->watch + 257U * frame->owner;
}

static gboolean frame_equal(const void *a, const void *b)
{
	const struct frame *left = a, *right = b;
	return left->stack == right->stack && left->watch == right->watch &&
	       left->owner == right->owner;
}

static struct perf_event_attr breakpoint_attr(uint64_t address)
{
	return (struct perf_event_attr){ .type = PERF_TYPE_BREAKPOINT,
					 .size = sizeof(struct perf_event_attr),
					 .bp_type = HW_BREAKPOINT_X,
					 .bp_addr = address,
					 .bp_len = sizeof(long),
					 .sample_period = 1,
					 .exclude_kernel = true,
					 .exclude_hv = true };
}

int breakpoint_signal_at(pid_t tid, uint64_t address, int signal)
{
	struct perf_event_attr attr = breakpoint_attr(address);
	g_auto(scoped_fd) fd =
		(int)syscall(SYS_perf_event_open, &attr, tid, -1, -1, PERF_FLAG_FD_CLOEXEC);
	bool ready = fd >= 0 &&
		     fcntl(fd, F_SETOWN_EX, &(struct f_owner_ex){ F_OWNER_TID, tid }) == 0 &&
		     fcntl(fd, F_SETSIG, signal) == 0 && fcntl(fd, F_SETFL, O_ASYNC) == 0;
	return ready ? g_steal_fd(&fd) : -1;
}

struct breakpoints *breakpoints_new(const struct source_options *options, struct source_host *host,
				    GError **error)
{
	struct perf_rings *rings = perf_rings_new(RING_BYTES, error);
	if (!rings)
		return NULL;
	struct perf_event_attr attr = breakpoint_attr((uintptr_t)breakpoints_new);
	attr.remove_on_exec = true;
	struct breakpoints *breakpoints = g_new(struct breakpoints, 1);
	*breakpoints = (struct breakpoints){
		options,
		host,
		rings,
		perf_rings_accept(rings, attr),
		g_hash_table_new_full(NULL, NULL, NULL, process_free),
		g_hash_table_new_full(NULL, NULL, (GDestroyNotify)module_unref, module_sites_free),
		g_hash_table_new_full(frame_hash, frame_equal, g_free, NULL),
		g_hash_table_new(NULL, NULL),
		0,
	};
	return breakpoints;
}

void breakpoints_free(struct breakpoints *breakpoints)
{
	if (!breakpoints)
		return;
	perf_rings_free(breakpoints->rings);
	g_hash_table_unref(breakpoints->processes);
	g_hash_table_unref(breakpoints->modules);
	g_hash_table_unref(breakpoints->frames);
	g_hash_table_unref(breakpoints->threads);
	g_free(breakpoints);
}

static struct process *find_process(const struct breakpoints *breakpoints, pid_t pid)
{
	return g_hash_table_lookup(breakpoints->processes, GINT_TO_POINTER(pid));
}

static struct process *new_process(struct breakpoints *breakpoints, pid_t pid)
{
	struct process *process = g_new0(struct process, 1);
	process->sites = g_array_new(false, false, sizeof(struct armed_site));
	g_hash_table_insert(breakpoints->processes, GINT_TO_POINTER(pid), process);
	return process;
}

static bool add_event(struct breakpoints *breakpoints, struct perf_event_attr attr, pid_t pid,
		      GError **error)
{
	attr.sample_type |= PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID;
	attr.inherit = true;
	g_autoptr(GArray) threads = proc_threads(pid);
	for (size_t i = 0; i < threads->len; i++) {
		g_autoptr(GError) problem = NULL;
		pid_t tid = g_array_index(threads, pid_t, i);
		if (perf_rings_add(breakpoints->rings, attr, tid, &problem) ||
		    error_is(problem, ERROR_GONE))
			continue;
		if (errno == ENOSPC)
			return fail_with(
				error, ERROR_UNSUPPORTED,
				"the triggers need more than the %d hardware breakpoints of a thread; use fewer, narrow them with @MODULE, or use --source calls",
				DEBUG_REGISTERS);
		g_propagate_error(error, g_steal_pointer(&problem));
		return false;
	}
	return true;
}

bool breakpoints_follow(struct breakpoints *breakpoints, pid_t pid, GError **error)
{
	breakpoints_poll(breakpoints);
	if (find_process(breakpoints, pid))
		return true;
	struct perf_event_attr attr = { .type = PERF_TYPE_SOFTWARE,
					.config = PERF_COUNT_SW_DUMMY,
					.exclude_kernel = true,
					.exclude_hv = true,
					.mmap = true,
					.comm = true,
					.comm_exec = true,
					.task = true };
	new_process(breakpoints, pid);
	return add_event(breakpoints, attr, pid, error);
}

static const GArray *sites_of(struct breakpoints *breakpoints, struct module *module, bool is_main,
			      GError **error)
{
	struct module_sites *sites = g_hash_table_lookup(breakpoints->modules, module);
	if (!sites) {
		sites = g_new0(struct module_sites, 1);
		g_hash_table_insert(breakpoints->modules, module_ref(module), sites);
	}
	if (!sites->as[is_main])
		sites->as[is_main] = breakpoint_sites(breakpoints->options, breakpoints->host,
						      module, is_main, error);
	return sites->as[is_main];
}

// The sites of all the code that the process has mapped, as struct armed_site.
static GArray *wanted_sites(struct breakpoints *breakpoints, pid_t pid, GError **error)
{
	const struct module_search *search = breakpoints->options->search;
	g_autoptr(GArray) wanted = g_array_new(false, false, sizeof(struct armed_site));
	g_autoptr(module_t) program = module_open_program(pid, search, NULL);
	g_autoptr(GArray) maps = maps_read(pid, NULL);
	for (size_t i = 0; maps && i < maps->len; i++) {
		const struct mapping *mapping = &g_array_index(maps, struct mapping, i);
		g_autoptr(module_t) module =
			mapping_is_code(mapping) ? module_open_mapping(pid, mapping, search, NULL) :
						   NULL;
		uint64_t bias;
		if (!module || !module_bias(module, mapping, &bias))
			continue;
		const GArray *sites = sites_of(breakpoints, module, module == program, error);
		if (!sites)
			return NULL;
		for (size_t j = 0; j < sites->len; j++) {
			struct armed_site armed = { .site = g_array_index(
							    sites, struct breakpoint_site, j) };
			armed.site.address += bias;
			if (armed.site.address >= mapping->start &&
			    armed.site.address < mapping->end)
				g_array_append_val(wanted, armed);
		}
	}
	return g_steal_pointer(&wanted);
}

// Since when the address has had a breakpoint, or 0.
static uint64_t armed_since(const GArray *sites, uint64_t address)
{
	for (size_t i = 0; i < sites->len; i++) {
		const struct armed_site *armed = &g_array_index(sites, struct armed_site, i);
		if (armed->site.address == address && armed->since_ns)
			return armed->since_ns;
	}
	return 0;
}

static bool set_breakpoint(struct breakpoints *breakpoints, pid_t pid, uint64_t address,
			   GError **error)
{
	struct perf_event_attr attr = breakpoint_attr(address);
	attr.sample_type = PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
	attr.sample_regs_user = REGISTERS;
	attr.sample_stack_user = sizeof(uint64_t);
	attr.remove_on_exec = breakpoints->knows_exec;
	return add_event(breakpoints, attr, pid, error);
}

// A process may have ended, or unloaded code, since the rings were read. Its last hits are there.
static void keep_departed(const GArray *sites, GArray *wanted)
{
	g_autoptr(GArray) present = g_array_copy(wanted);
	for (size_t i = 0; i < sites->len; i++) {
		struct armed_site armed = g_array_index(sites, struct armed_site, i);
		if (armed.until_ns || armed_since(present, armed.site.address))
			continue;
		armed.until_ns = clock_now_ns();
		g_array_append_val(wanted, armed);
	}
}

int breakpoints_arm(struct breakpoints *breakpoints, pid_t pid, GError **error)
{
	struct process *process = find_process(breakpoints, pid);
	if (!process)
		return 0;
	process->dirty = false;
	g_autoptr(GArray) wanted = wanted_sites(breakpoints, proc_live_id(pid), error);
	if (!wanted)
		return -1;
	// All or none: an entry without its exits would look stuck.
	size_t events = perf_rings_count(breakpoints->rings);
	for (size_t i = 0; i < wanted->len; i++) {
		struct armed_site *armed = &g_array_index(wanted, struct armed_site, i);
		uint64_t address = armed->site.address;
		uint64_t since =
			MAX(armed_since(process->sites, address), armed_since(wanted, address));
		if (!since && !set_breakpoint(breakpoints, pid, address, error)) {
			perf_rings_truncate(breakpoints->rings, events);
			return -1;
		}
		armed->since_ns = since ? since : clock_now_ns();
	}
	int count = (int)wanted->len;
	keep_departed(process->sites, wanted);
	g_array_unref(process->sites);
	process->sites = g_steal_pointer(&wanted);
	return count;
}

static void report(struct breakpoints *breakpoints, const struct perf_record *record,
		   const struct breakpoint_site *site, const uint64_t *registers, uint64_t top)
{
#define REG(name) registers[PERF_REG_X86_##name]
	struct watch_event event = { site->watch,
				     site->is_exit,
				     record->pid,
				     record->tid,
				     record->time_ns,
				     (uint32_t)(site->is_go ? REG(R14) : REG(SP)),
				     .args = { REG(DI), REG(SI), REG(DX), REG(CX), REG(R8),
					       REG(R9) },
				     .goes_on = site->goes_on };
	const uint64_t go_args[WATCH_ARGS] = {
		REG(AX), REG(BX), REG(CX), REG(DI), REG(SI), REG(R8)
	};
	struct frame frame = { event.stack, event.watch, site->is_go ? -event.pid : event.tid,
			       event.tid,   REG(SP),	 .return_address = top };
#undef REG
	if (site->is_go)
		memcpy(event.args, go_args, sizeof(go_args));
	if (site->is_exit) {
		const struct frame *begun = g_hash_table_lookup(breakpoints->frames, &frame);
		// A callee has no breakpoint at its entry. It may be in the frame of a call that an
		// exception has left.
		if (site->in_callee && begun &&
		    (begun->return_address != top ||
		     (begun->gone_ns && begun->gone_ns < event.time_ns)))
			return;
		event.tid = begun && site->is_go ? begun->tid : event.tid;
		g_hash_table_remove(breakpoints->frames, &frame);
	} else if (site->is_timed) {
		if (g_hash_table_size(breakpoints->frames) == MOST_FRAMES)
			g_hash_table_remove_all(breakpoints->frames);
		g_hash_table_add(breakpoints->frames, g_memdup2(&frame, sizeof(frame)));
	}
	g_hash_table_insert(breakpoints->threads, GINT_TO_POINTER(event.tid),
			    GINT_TO_POINTER(event.pid));
	breakpoints->host->watch_event(breakpoints->host, &event);
}

static void read_sample(struct breakpoints *breakpoints, const struct process *process,
			struct perf_record *record)
{
	uint64_t registers[PERF_REG_X86_64_MAX] = { 0 };
	if (cursor_u64(&record->body) != PERF_SAMPLE_REGS_ABI_64 ||
	    (breakpoints->options->main_thread && record->tid != record->pid))
		return;
	for (size_t i = 0; i < G_N_ELEMENTS(registers); i++)
		if (REGISTERS >> i & 1)
			registers[i] = cursor_u64(&record->body);
	uint64_t top = cursor_u64(&record->body) ? cursor_u64(&record->body) : 0;
	for (size_t i = 0; i < process->sites->len; i++) {
		const struct armed_site *armed =
			&g_array_index(process->sites, struct armed_site, i);
		if (armed->site.address == registers[PERF_REG_X86_IP] &&
		    (!armed->until_ns || record->time_ns <= armed->until_ns))
			report(breakpoints, record, &armed->site, registers, top);
	}
}

// A child has the breakpoints that its parent had when it forked.
static void read_fork(struct breakpoints *breakpoints, const struct process *parent,
		      struct perf_record *record)
{
	pid_t pid = (pid_t)cursor_u32(&record->body);
	if (pid == record->pid || breakpoints->options->no_children)
		return;
	struct process *child = new_process(breakpoints, pid);
	child->dirty = parent->dirty;
	for (size_t i = 0; i < parent->sites->len; i++) {
		struct armed_site armed = g_array_index(parent->sites, struct armed_site, i);
		if (armed.since_ns < record->time_ns)
			g_array_append_val(child->sites, armed);
		else
			child->dirty = true;
	}
}

static void reset_thread(struct breakpoints *breakpoints, pid_t tid)
{
	if (g_hash_table_remove(breakpoints->threads, GINT_TO_POINTER(tid)))
		breakpoints->host->watch_reset(breakpoints->host, tid, 0);
}

// Those of one process, or with a `pid` of 0, all.
static void reset_threads(struct breakpoints *breakpoints, pid_t pid)
{
	g_autoptr(GList) tids = g_hash_table_get_keys(breakpoints->threads);
	for (const GList *tid = tids; tid; tid = tid->next)
		if (!pid ||
		    GPOINTER_TO_INT(g_hash_table_lookup(breakpoints->threads, tid->data)) == pid)
			reset_thread(breakpoints, GPOINTER_TO_INT(tid->data));
}

static void read_loss(struct breakpoints *breakpoints, struct perf_record *record)
{
	cursor_u64(&record->body);
	breakpoints->host->watch_reset(breakpoints->host, record->tid, cursor_u64(&record->body));
	reset_threads(breakpoints, 0);
}

static void visit(struct perf_record *record, void *context)
{
	struct breakpoints *breakpoints = context;
	struct process *process = find_process(breakpoints, record->pid);
	if (record->type == PERF_RECORD_LOST)
		read_loss(breakpoints, record);
	else if (record->type == PERF_RECORD_EXIT)
		reset_thread(breakpoints, record->tid);
	if (!process)
		return;
	if (record->type == PERF_RECORD_SAMPLE) {
		read_sample(breakpoints, process, record);
	} else if (record->type == PERF_RECORD_FORK) {
		read_fork(breakpoints, process, record);
	} else if (record->type == PERF_RECORD_EXIT) {
		process->main_ended |= record->tid == record->pid;
	} else if (record->type == PERF_RECORD_MMAP) {
		process->dirty = true;
	} else if (record->type == PERF_RECORD_COMM &&
		   (record->misc & PERF_RECORD_MISC_COMM_EXEC)) {
		// The thread has just taken its process's id, whatever it had before.
		reset_threads(breakpoints, record->pid);
		g_array_set_size(process->sites, 0);
	}
}

void breakpoints_poll(struct breakpoints *breakpoints)
{
	perf_rings_read(breakpoints->rings, visit, breakpoints);
	// Each program that a child runs adds events. Pruning asks every one, so it waits until
	// their number has doubled.
	if (perf_rings_count(breakpoints->rings) > 2 * breakpoints->events_kept) {
		perf_rings_prune(breakpoints->rings);
		breakpoints->events_kept = perf_rings_count(breakpoints->rings);
	}
	GHashTableIter iter;
	g_hash_table_iter_init(&iter, breakpoints->processes);
	for (void *key, *value; g_hash_table_iter_next(&iter, &key, &value);) {
		struct process *process = value;
		if (process->gone) {
			g_hash_table_iter_remove(&iter);
			continue;
		}
		process->gone =
			process->main_ended && kill(GPOINTER_TO_INT(key), 0) < 0 && errno == ESRCH;
		g_autoptr(GError) error = NULL;
		if (process->dirty)
			breakpoints_arm(breakpoints, GPOINTER_TO_INT(key), &error);
		if (!error || process->complained)
			continue;
		source_notice(breakpoints->host, "triggers may not fire in process %d: %s",
			      GPOINTER_TO_INT(key), error->message);
		process->complained = true;
	}
}

// A frame that was left by an exception or longjmp soon loses its return address to another call.
static bool frame_is_open(struct frame *frame)
{
	uint64_t word;
	struct iovec here = { &word, sizeof(word) }, there = { (void *)frame->sp, sizeof(word) };
	if (process_vm_readv(frame->tid, &here, 1, &there, 1, 0) != sizeof(word) ||
	    word == frame->return_address)
		return true;
	frame->gone_ns = frame->gone_ns ? frame->gone_ns : clock_now_ns();
	return false;
}

bool breakpoints_call_is_open(struct breakpoints *breakpoints, pid_t tid, uint32_t stack)
{
	bool known = false, open = false;
	for (uint32_t watch = 0; watch < breakpoints->options->watch_count; watch++) {
		struct frame *frame = g_hash_table_lookup(
			breakpoints->frames, &(struct frame){ stack, watch, .owner = tid });
		known |= frame != NULL;
		open |= frame && frame_is_open(frame);
	}
	return open || !known;
}
