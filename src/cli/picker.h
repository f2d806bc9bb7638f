// Lets the user choose a process or a function with fzf.
#pragma once

#include "record/recording.h"

// Both fail with ERROR_USAGE, saying what to type instead, if there is no fzf or no choice.
bool pick_process(int *pid, GError **error);
// A copy of a trigger's SPEC, or of one name, with each `?` replaced by a choice.
char *pick_in_spec(const char *spec, const struct recording_options *target, GError **error);
