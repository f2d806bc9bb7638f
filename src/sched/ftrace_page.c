#include "sched/ftrace_page.h"

#include "sched/event_format.h"

// Of the commit word.
#define FOLLOWS_LOSS (UINT32_C(1) << 31)
#define LOSS_IS_COUNTED (UINT32_C(1) << 30)

bool page_layout_parse(struct page_layout *layout, const char *text, size_t size, GError **error)
{
	g_autoptr(event_format_t) format = event_format_parse(text, size, error);
	if (!format)
		return false;
	struct format_field time = event_format_field(format, "timestamp");
	struct format_field commit = event_format_field(format, "commit");
	struct format_field data = event_format_field(format, "data");
	if (time.size != 8 || (commit.size != 4 && commit.size != 8) || !data.size ||
	    !format_field_fits(&time, data.offset) || !format_field_fits(&commit, data.offset))
		return fail_with(error, ERROR_DAMAGED, "it does not describe a ring-buffer page");
	*layout = (struct page_layout){ data.offset + data.size, time.offset, commit.offset,
					commit.size, data.offset };
	return layout->size <= MOST_PAGE_BYTES ||
	       fail_with(error, ERROR_UNSUPPORTED, "pages of %u bytes are over the limit of 1M",
			 layout->size);
}

struct ftrace_page ftrace_page_open(const struct page_layout *layout, const uint8_t *data,
				    size_t size)
{
	struct cursor c = cursor_over(data, size, "ring-buffer page");
	struct ftrace_page page = { 0 };
	cursor_seek(&c, layout->time_offset);
	page.time = cursor_u64(&c);
	cursor_seek(&c, layout->commit_offset);
	uint32_t commit = cursor_u32(&c); // A 64-bit one only extends the sign of the flags.
	cursor_seek(&c, layout->data_offset);
	size_t used = commit & ~(FOLLOWS_LOSS | LOSS_IS_COUNTED);
	if (size < layout->size)
		used = MIN(used, cursor_left(&c));
	page.records = cursor_slice(&c, used);
	page.follows_loss = commit & FOLLOWS_LOSS;
	if (page.follows_loss && (commit & LOSS_IS_COUNTED))
		page.lost = cursor_uint(&c, layout->commit_size);
	return page;
}
