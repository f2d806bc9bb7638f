// Whether a thread's seccomp rules would punish it for a system call made on rearview's behalf.
#pragma once

#include <linux/seccomp.h>

#include "base/error.h"
#include "target/proc.h"

// How many of a process's filters are taken to be a container's or a service manager's, whose
// usual rules allow all that rearview needs. It matters only when filters cannot be read.
unsigned seccomp_trusted_filters(const struct proc_status *status);

// The filters of a stopped thread, as GBytes of classic BPF; none if they cannot be read but are
// trusted. Fails with ERROR_UNSUPPORTED if no call is safe.
GPtrArray *seccomp_filters_read(pid_t tid, unsigned trusted, GError **error);

// Whether every filter lets the call through.
bool seccomp_filters_allow(const GPtrArray *filters, const struct seccomp_data *call);
