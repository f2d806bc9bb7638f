// Plans kept in $XDG_CACHE_HOME/rearview/plans, one file for each build of a module.
//
// A plan decides which bytes of a process are overwritten, so a file is used only if nobody but
// this user could have written it, it is whole, and all that it was made from is the same. Any
// failure just means that the module is analysed again.
#pragma once

#include "calls/plan_data.h"

typedef struct plan_cache plan_cache_t;

// The place for this plan. NULL if there is no safe one, or the module is too small to need one.
struct plan_cache *plan_cache_open(const struct plan *plan, const struct plan_options *options);
void plan_cache_free(struct plan_cache *cache);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(plan_cache_t, plan_cache_free)

// Fills the plan's verdicts, windows and sites.
bool plan_cache_read(const struct plan_cache *cache, struct plan *plan);
void plan_cache_write(const struct plan_cache *cache, const struct plan *plan);
