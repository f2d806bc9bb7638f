#include "calls/live/area.h"

#include <inttypes.h>
#include <sys/mman.h>

#include "base/cursor.h"
#include "base/parallel.h"

enum {
	PAGE = 4096,
	VERSION = 1,
	LOG_PIECES_A_HELPER = 32,
};

#define MAGIC "rearview probes"
// Short of 2 GB by enough for what the moved instructions point to.
#define REACH (UINT64_C(1900) << 20)
#define LOWEST_ADDRESS (UINT64_C(1) << 20) // So that a null pointer with an offset still faults.
#define STACK_ROOM (UINT64_C(1) << 30)
#define LARGEST_LOG (UINT64_C(1) << 28)

// Another release of rearview may read this, so every layout keeps the first three fields. A log
// entry is the address's signed 32-bit distance from the header, a length byte, the bytes before
// and the bytes after.
struct area_header {
	char magic[16];
	uint64_t version;
	uint64_t start, size; // Of the whole area.
	uint64_t log_offset, log_size;
};

static uint64_t whole_pages(uint64_t bytes)
{
	return (bytes + PAGE - 1) & -(uint64_t)PAGE;
}

GArray *area_taken_ranges(const GArray *maps)
{
	GArray *taken = g_array_new(false, false, sizeof(struct address_range));
	uint64_t previous_end = 0;
	for (size_t i = 0; i < maps->len; i++) {
		const struct mapping *mapping = &g_array_index(maps, struct mapping, i);
		struct address_range range = { mapping->start, mapping->end };
		if (g_str_equal(mapping->path, "[stack]"))
			range.start -= MIN(range.start - previous_end, STACK_ROOM);
		g_array_append_val(taken, range);
		previous_end = range.end;
	}
	return taken;
}

bool area_place(GArray *taken, struct address_range text, size_t code_bytes,
		struct address_range *area, GError **error)
{
	// A change takes less room in the log than its trampoline does. Unused pages cost nothing.
	uint64_t size = 2 * (PAGE + whole_pages(code_bytes));
	uint64_t lowest = MAX(text.end - MIN(text.end, REACH), LOWEST_ADDRESS);
	uint64_t highest = (text.start + REACH) & -(uint64_t)PAGE;
	// The nearest gap below is best. Above lies the heap, so there the farthest is.
	size_t chosen = SIZE_MAX;
	for (size_t i = 0; i < taken->len; i++) {
		uint64_t start =
			MAX(i ? g_array_index(taken, struct address_range, i - 1).end : 0, lowest);
		uint64_t end = MIN(g_array_index(taken, struct address_range, i).start, highest);
		if (start >= text.end && chosen != SIZE_MAX && area->end <= text.start)
			break;
		if (end > start && end - start >= size) {
			*area = (struct address_range){ end - size, end };
			chosen = i;
		}
	}
	if (chosen == SIZE_MAX)
		return fail_with(error, ERROR_FAILED,
				 "there is no free memory within 2 GB of its code");
	g_array_insert_val(taken, chosen, *area);
	return true;
}

GBytes *area_log_piece(struct address_range area, const GArray *changes)
{
	size_t size = 0;
	for (size_t i = 0; i < changes->len; i++)
		size += sizeof(int32_t) + 1 +
			2 * g_array_index(changes, struct text_change, i).length;
	uint8_t *log = g_malloc(size), *at = log;
	for (size_t i = 0; i < changes->len; i++) {
		const struct text_change *change = &g_array_index(changes, struct text_change, i);
		int32_t distance = change->address - area.start;
		at = mempcpy(at, &distance, sizeof(distance));
		*at++ = change->length;
		at = text_change_copy(at, change->before, change->length);
		at = text_change_copy(at, change->after, change->length);
	}
	return g_bytes_new_take(log, size);
}

struct log_writing {
	const struct target_process *process;
	GBytes *const *pieces;
	const uint64_t *addresses;
};

static bool write_log_piece(void *context, size_t index, GError **error)
{
	const struct log_writing *writing = context;
	size_t size;
	const void *bytes = g_bytes_get_data(writing->pieces[index], &size);
	return !size ||
	       target_write(writing->process, writing->addresses[index], bytes, size, error);
}

static bool write_header(const struct target_process *process, struct address_range area,
			 size_t code_bytes, size_t log_bytes, GError **error)
{
	struct area_header header = { MAGIC,
				      VERSION,
				      area.start,
				      area.end - area.start,
				      PAGE + whole_pages(code_bytes),
				      log_bytes };
	if (header.log_offset + log_bytes > header.size)
		return fail_with(error, ERROR_FAILED, "its undo log does not fit");
	return target_write(process, area.start, &header, sizeof(header), error);
}

bool area_begin(const struct target_process *process, struct address_range area, GError **error)
{
	return write_header(process, area, 0, 0, error);
}

bool area_write_log(const struct target_process *process, struct address_range area,
		    size_t code_bytes, const GPtrArray *pieces, GError **error)
{
	g_autofree uint64_t *addresses = g_new(uint64_t, pieces->len + 1);
	addresses[0] = area_code(area) + whole_pages(code_bytes);
	for (size_t i = 0; i < pieces->len; i++)
		addresses[i + 1] = addresses[i] + g_bytes_get_size(pieces->pdata[i]);
	struct log_writing writing = { process, (GBytes *const *)pieces->pdata, addresses };
	size_t helpers = target_takes_any_writer() ? pieces->len / LOG_PIECES_A_HELPER : 0;
	return write_header(process, area, code_bytes, addresses[pieces->len] - addresses[0],
			    error) &&
	       parallel_try(pieces->len, helpers, write_log_piece, &writing, error);
}

// Of any layout.
static bool is_header(const struct area_header *header, uint64_t address)
{
	return memcmp(header->magic, MAGIC, sizeof(MAGIC)) == 0 && header->start == address;
}

static bool is_usable(const struct area_header *header, struct address_range within)
{
	return is_header(header, within.start) && header->version == VERSION && header->size &&
	       header->size % PAGE == 0 && header->size <= within.end - within.start;
}

static bool read_header(const struct target_process *process, uint64_t address,
			struct area_header *header)
{
	return target_read(process, address, header, sizeof(*header)) == sizeof(*header);
}

// The kernel joins neighbours into one mapping, and among them may be areas that have no header
// yet, or memory of the program's. So any page may begin an area.
static bool find_within(const struct target_process *process, struct address_range rest,
			GArray *areas, GError **error)
{
	if (!target_has_memory(process))
		return fail_with(error, ERROR_UNSUPPORTED, "its memory cannot be opened");
	while (rest.start < rest.end) {
		struct area_header header;
		bool read = read_header(process, rest.start, &header);
		if (read && is_header(&header, rest.start) && header.version > VERSION)
			return fail_with(error, ERROR_UNSUPPORTED,
					 "it has probes from a later release (layout %" PRIu64
					 "); attach with that one",
					 header.version);
		bool found = read && is_usable(&header, rest);
		struct address_range area = { rest.start,
					      rest.start + (found ? header.size : PAGE) };
		if (found)
			g_array_append_val(areas, area);
		rest.start = area.end;
	}
	return true;
}

GArray *area_find_all(const struct target_process *process, const GArray *maps, GError **error)
{
	g_autoptr(GArray) areas = g_array_new(false, false, sizeof(struct address_range));
	for (size_t i = 0; i < maps->len; i++) {
		const struct mapping *mapping = &g_array_index(maps, struct mapping, i);
		struct address_range range = { mapping->start, mapping->end };
		if (mapping->protection == (PROT_READ | PROT_EXEC) && !*mapping->path &&
		    !find_within(process, range, areas, error))
			return NULL;
	}
	return g_steal_pointer(&areas);
}

void *area_read_undo(const struct target_process *process, struct address_range area,
		     GArray *changes)
{
	struct area_header header;
	if (!read_header(process, area.start, &header) || !is_usable(&header, area) ||
	    header.log_size > MIN(header.size, LARGEST_LOG))
		return NULL;
	uint8_t *log = g_malloc(header.log_size + 1);
	size_t size = target_read(process, area.start + header.log_offset, log, header.log_size);
	struct cursor c = cursor_over(log, size, "undo log");
	for (uint64_t previous_end = 0; cursor_left(&c);) {
		struct text_change change = { .address = area.start + (int32_t)cursor_u32(&c) };
		change.length = cursor_u8(&c);
		change.after = cursor_bytes(&c, change.length);
		change.before = cursor_bytes(&c, change.length);
		// A log that was never written reads as zeroes, and then no change was made.
		if (c.overrun || !change.length || change.address < previous_end ||
		    change.address > INT64_MAX)
			break;
		previous_end = change.address + change.length;
		g_array_append_val(changes, change);
	}
	return log;
}

uint64_t area_follow_jump(const struct target_process *process, struct address_range area,
			  uint64_t pc)
{
	struct __attribute__((packed)) {
		uint8_t opcode;
		int32_t distance;
	} jump;
	if (range_has(area, pc) || target_read(process, pc, &jump, sizeof(jump)) != sizeof(jump) ||
	    jump.opcode != 0xe9 || !range_has(area, pc + sizeof(jump) + jump.distance))
		return pc;
	return pc + sizeof(jump) + jump.distance;
}
