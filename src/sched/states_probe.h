// What this machine allows of the scheduler, for `doctor`. Each fails with the cause and the
// remedy, and changes nothing.
#pragma once

#include "base/error.h"

// Running, preempted and blocked for the recorded threads: perf's context-switch records.
bool states_probe_switches(GError **error);
// Also wakers, other programs and uninterruptible sleep: the scheduler's tracepoints.
bool states_probe_tracepoints(GError **error);
// `rearview sched`: the right to make a tracefs instance.
bool states_probe_instances(GError **error);
