#include "trace/gap.h"

const char *gap_name(enum gap_kind kind)
{
	static const char *const names[GAP_KINDS] = {
		[GAP_LOST_CALLS] = "lost calls",
		[GAP_LOST_SAMPLES] = "lost samples",
		[GAP_LOST_SCHED] = "lost scheduler events",
		[GAP_DECODE_ERROR] = "decode error",
		[GAP_TRACER] = "stopped by rearview",
		[GAP_THROTTLED] = "throttled",
		[GAP_UNRECORDED] = "not recorded",
	};
	return names[kind];
}
