// What this machine's Intel Processor Trace can do. Like perf, it looks in $SYSFS_PATH if set.
#pragma once

#include "base/error.h"

#define PT_UNTESTED_NOTICE "recording with --source pt has not yet been run on Intel PT hardware"

struct pt_pmu {
	bool counts_cycles; // Without it, times are only as fine as --timer-resolution Low.
};

// Fails with ERROR_UNSUPPORTED, saying why there is none and what to use instead.
bool pt_pmu_probe(struct pt_pmu *pmu, GError **error);
