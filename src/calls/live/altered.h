// Code in a process that is not what its file holds: a debugger, a uprobe or the program itself
// may have changed it.
#pragma once

#include "calls/live/patch.h"

// Clears `selection` for each function that differs, and counts those that were selected. Returns
// whether all of the module's code was read and found as in the file. Of a module that is
// `just_loaded`, only the pages that the process has copies of are read.
bool altered_deselect(const struct patch *patch, const struct target_process *process,
		      bool just_loaded, uint8_t *selection, size_t *count);
