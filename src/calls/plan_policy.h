// What is left alone because of what it is, whatever its instructions are.
#pragma once

#include "calls/plan_data.h"

// Why nothing in the module may be patched, or REASON_NONE.
enum reason policy_refusal(struct module *module);

// Sets the reason of each function that is ruled out by its name, flags or place.
void policy_judge(struct module *module, struct verdict *verdicts);

// Whether functions without a name are left out, as in libc.
bool policy_wants_names(struct module *module);

// The index of the function that the loader calls for debuggers, or NO_FUNCTION.
uint32_t policy_loader_function(struct module *module);
