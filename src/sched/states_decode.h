// The decoding half of the states source: from the files of state_log.h to events.
#pragma once

#include "source/source.h"

bool states_decode(const struct decode_job *job, GError **error);
