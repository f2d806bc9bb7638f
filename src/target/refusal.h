// Why the kernel would not let a process be traced, and what to do about it.
#pragma once

#include <sys/types.h>

#include "base/error.h"

// `number` is the errno of PTRACE_SEIZE.
void refusal_explain(pid_t pid, int number, GError **error);
