#include "perf/auxtrace.h"

#include "perf/perf_fields.h"

enum {
	AUXTRACE_INTEL_PT = 1,
	MAX_STREAMS = 1 << 16,
};

// The words of an AUXTRACE_INFO record. Older versions of perf write fewer.
enum info_word {
	INFO_PMU_TYPE,
	INFO_TIME_SHIFT,
	INFO_TIME_MULTIPLIER,
	INFO_TIME_ZERO,
	INFO_HAS_TIME_ZERO,
	INFO_TSC_BIT,
	INFO_MTC_PERIOD_BITS = 11,
	INFO_CRYSTAL_NUMERATOR,
	INFO_CRYSTAL_DENOMINATOR,
	INFO_NOMINAL_RATIO = 15,
	INFO_WORDS
};

#define CONFIG_EVENT_TRACE (UINT64_C(1) << 31)
#define CONFIG_NO_TNT (UINT64_C(1) << 55)

struct queue {
	int32_t cpu, tid;
	GArray *buffers;
};

// The kernel had to stop the trace there until perf made room.
struct loss {
	int32_t cpu, tid;
	uint64_t offset;
};

static void queue_free(void *queue)
{
	g_array_unref(((struct queue *)queue)->buffers);
	g_free(queue);
}

void auxtrace_init(struct auxtrace *aux)
{
	*aux = (struct auxtrace){
		.queues = g_ptr_array_new_with_free_func(queue_free),
		.losses = g_array_new(false, false, sizeof(struct loss)),
	};
}

void auxtrace_clear(struct auxtrace *aux)
{
	g_ptr_array_unref(aux->queues);
	g_array_unref(aux->losses);
	g_clear_error(&aux->refusal);
}

static void refuse(struct auxtrace *aux, const char *kind)
{
	if (!aux->refusal)
		g_set_error(&aux->refusal, REARVIEW_ERROR, ERROR_UNSUPPORTED,
			    "%s is not supported; decode the output of `perf script` instead",
			    kind);
}

static void read_events(struct auxtrace *aux, const struct perf_file *file, const uint64_t *info)
{
	for (size_t i = 0; i < file->events->len; i++) {
		const struct perf_event_attr *attr =
			&g_array_index(file->events, struct perf_file_event, i).attr;
		if (attr->aux_output)
			refuse(aux, "Intel PT that carries PEBS samples (aux-output)");
		if (attr->aux_sample_size)
			refuse(aux, "Intel PT inside samples (--aux-sample)");
		if (attr->type != info[INFO_PMU_TYPE])
			continue;
		if (attr->config & CONFIG_EVENT_TRACE)
			refuse(aux, "Intel PT with event tracing (event=1)");
		if (attr->config & CONFIG_NO_TNT)
			refuse(aux, "Intel PT without conditional branches (notnt=1)");
		if (attr->config && !(attr->config & info[INFO_TSC_BIT]))
			refuse(aux, "Intel PT without timestamps (tsc=0)");
		uint64_t bits = info[INFO_MTC_PERIOD_BITS];
		aux->timing.mtc_shift =
			bits ? (attr->config & bits) >> __builtin_ctzll(bits) & 15 : 0;
	}
}

static void add_info(struct auxtrace *aux, const struct perf_file *file, struct cursor *c)
{
	static const char *const others[] = {
		[2] = "Intel BTS",	   [3] = "Arm CoreSight", [4] = "Arm SPE",
		[5] = "s390 CPU sampling", [6] = "HiSilicon PTT",
	};
	uint32_t type = cursor_u64(c);
	uint64_t info[INFO_WORDS];
	for (size_t i = 0; i < INFO_WORDS; i++)
		info[i] = cursor_u64(c);
	if (type != AUXTRACE_INTEL_PT) {
		refuse(aux, (type < G_N_ELEMENTS(others) ? others[type] : NULL) ?:
				    "a hardware trace other than Intel PT");
		return;
	}
	if (!info[INFO_HAS_TIME_ZERO] || !(uint32_t)info[INFO_TIME_MULTIPLIER] ||
	    info[INFO_TIME_SHIFT] >= 64) {
		refuse(aux, "Intel PT from a kernel that does not relate its clock to the TSC");
		return;
	}
	aux->present = true;
	aux->timing = (struct timing_settings){
		.zero_ns = info[INFO_TIME_ZERO],
		.multiplier = info[INFO_TIME_MULTIPLIER],
		.shift = info[INFO_TIME_SHIFT],
		.tsc_per_crystal = { info[INFO_CRYSTAL_NUMERATOR], info[INFO_CRYSTAL_DENOMINATOR] },
		.nominal_ratio = info[INFO_NOMINAL_RATIO],
	};
	read_events(aux, file, info);
}

static struct queue *need_queue(struct auxtrace *aux, int32_t cpu, int32_t tid)
{
	for (size_t i = 0; i < aux->queues->len; i++) {
		struct queue *queue = aux->queues->pdata[i];
		if (queue->cpu == cpu && queue->tid == tid)
			return queue;
	}
	if (aux->queues->len == MAX_STREAMS)
		return NULL;
	struct queue *queue = g_new(struct queue, 1);
	*queue = (struct queue){ cpu, tid, g_array_new(false, false, sizeof(struct buffer)) };
	g_ptr_array_add(aux->queues, queue);
	return queue;
}

static void add_buffer(struct auxtrace *aux, struct perf_file_record *record)
{
	struct cursor *c = &record->body;
	struct buffer buffer = { .data = record->payload, .size = record->payload_size };
	buffer.cut = cursor_u64(c) > buffer.size;
	buffer.offset = cursor_u64(c);
	buffer.read_tsc = cursor_u64(c);
	cursor_u32(c);
	int32_t tid = cursor_u32(c), cpu = cursor_u32(c);
	aux->whole_cpus |= tid == -1;
	struct queue *queue = need_queue(aux, cpu, tid);
	if (!queue)
		refuse(aux, "Intel PT of more than 65,536 threads");
	else if (buffer.size && !c->overrun)
		g_array_append_val(queue->buffers, buffer);
}

static void add_progress(struct auxtrace *aux, const struct perf_file *file,
			 struct perf_file_record *record)
{
	struct perf_fields trailer = perf_fields_of_other(file, record);
	struct loss loss = { trailer.cpu, trailer.tid, cursor_u64(&record->body) };
	loss.offset += cursor_u64(&record->body);
	uint64_t flags = cursor_u64(&record->body);
	if (flags & PERF_AUX_FLAG_TRUNCATED && !(flags & PERF_AUX_FLAG_OVERWRITE))
		g_array_append_val(aux->losses, loss);
}

void auxtrace_add(struct auxtrace *aux, const struct perf_file *file,
		  struct perf_file_record *record)
{
	if (record->type == RECORD_AUXTRACE_INFO)
		add_info(aux, file, &record->body);
	else if (record->type == RECORD_AUXTRACE)
		add_buffer(aux, record);
	else if (record->type == PERF_RECORD_AUX)
		add_progress(aux, file, record);
}

static bool is_in(const GArray *ranges, uint64_t tsc)
{
	for (size_t i = 0; ranges && i < ranges->len; i++) {
		struct tsc_range range = g_array_index(ranges, struct tsc_range, i);
		if (tsc > range.after && tsc <= range.until)
			return true;
	}
	return !ranges;
}

static GArray *choose_buffers(const struct queue *queue, const GArray *ranges)
{
	const struct buffer *buffers = (const struct buffer *)queue->buffers->data;
	GArray *chosen = g_array_new(false, false, sizeof(struct buffer));
	for (size_t i = 0, untaken = 0; i < queue->buffers->len; i++) {
		if (!is_in(ranges, buffers[i].read_tsc))
			continue;
		size_t first = i;
		while (first > untaken && buffer_continues(&buffers[first - 1], &buffers[first]))
			first--;
		untaken = i + 1;
		g_array_append_vals(chosen, buffers + first, untaken - first);
	}
	return chosen;
}

static void cut_at(GArray *buffers, uint64_t offset)
{
	for (size_t i = 0; i < buffers->len; i++) {
		struct buffer *buffer = &g_array_index(buffers, struct buffer, i), rest = *buffer;
		uint64_t kept = offset - buffer->offset;
		if (!kept || kept > buffer->size)
			continue;
		buffer->size = kept;
		buffer->cut = true;
		rest.data += kept;
		rest.size -= kept;
		rest.offset = offset;
		if (rest.size >= sizeof(uint64_t)) // Less is padding.
			g_array_insert_val(buffers, i + 1, rest);
		return;
	}
}

GPtrArray *auxtrace_streams(const struct auxtrace *aux, const GArray *ranges)
{
	GPtrArray *streams = g_ptr_array_new_with_free_func((GDestroyNotify)stream_free);
	for (size_t i = 0; aux->present && i < aux->queues->len; i++) {
		const struct queue *queue = aux->queues->pdata[i];
		g_autoptr(GArray) buffers = choose_buffers(queue, ranges);
		for (size_t j = 0; j < aux->losses->len; j++) {
			struct loss loss = g_array_index(aux->losses, struct loss, j);
			if (queue->cpu >= 0 ? loss.cpu == queue->cpu : loss.tid == queue->tid)
				cut_at(buffers, loss.offset);
		}
		g_ptr_array_add(streams,
				stream_new(queue->cpu, queue->tid,
					   (const struct buffer *)buffers->data, buffers->len));
	}
	return streams;
}
