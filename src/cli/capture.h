// All of `run` and `attach`, which differ only in where the target comes from.
#pragma once

#include "cli/command.h"

extern const struct option_use run_options[];
extern const struct option_use attach_options[];

int capture_main(const struct command *command, char **words);
