#include "pt/pmu.h"

#include <cpuid.h>

#include "base/io.h"

enum {
	CPUID_1_HYPERVISOR = 31,
	CPUID_7_PROCESSOR_TRACE = 25,
};

static const char *why_absent(void)
{
	unsigned a = 0, b = 0, c = 0, d = 0;
	if (!__get_cpuid(0, &a, &b, &c, &d) || b != signature_INTEL_ebx)
		return "the CPU is not Intel's";
	if (__get_cpuid_count(7, 0, &a, &b, &c, &d) && b >> CPUID_7_PROCESSOR_TRACE & 1)
		return "the CPU has it, but the kernel offers no intel_pt device";
	if (__get_cpuid(1, &a, &b, &c, &d) && c >> CPUID_1_HYPERVISOR & 1)
		return "the hypervisor does not pass it to this virtual machine";
	return "the CPU lacks it";
}

bool pt_pmu_probe(struct pt_pmu *pmu, GError **error)
{
	g_autofree char *device = g_build_filename(g_getenv("SYSFS_PATH") ?: "/sys",
						   "bus/event_source/devices/intel_pt", NULL);
	if (!g_file_test(device, G_FILE_TEST_IS_DIR))
		return fail_with(error, ERROR_UNSUPPORTED,
				 "this machine has no Intel Processor Trace: %s. The default "
				 "source, --source calls, traces every call without it",
				 why_absent());
	g_autofree char *cycles = file_text("%s/caps/psb_cyc", device);
	*pmu = (struct pt_pmu){ .counts_cycles = !g_strcmp0(cycles, "1") };
	return true;
}
