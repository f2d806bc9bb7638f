// magic-trace's hits.sexp: when its trigger fired.
#pragma once

#include "perf/findings.h"

// Adds the hits, the oldest first; or none, if one is malformed.
bool hits_parse(const char *text, struct findings *findings, GError **error);
