// Works out a plan from the instructions of a module.
#pragma once

#include "calls/plan_data.h"

// The verdicts come in with the policy's reasons. Completes them, and adds windows and sites.
void analysis_run(struct plan *plan, const struct plan_options *options);
