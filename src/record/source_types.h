// The ways to record that are built in.
#pragma once

#include "source/source.h"

// Fails with ERROR_UNSUPPORTED.
const struct source_type *source_type_named(const char *name, GError **error);
