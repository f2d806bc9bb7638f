// The text that SchedViz's bpftrace script prints: rows of hexadecimal fields between colons.
#pragma once

#include "sched/byte_stream.h"
#include "trace/sink.h"

bool ebpf_text_decode(struct byte_stream *text, struct emitter *out, GError **error);
