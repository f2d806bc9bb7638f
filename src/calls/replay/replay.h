// Decodes the journals of the calls source.
#pragma once

#include "source/source.h"

// As source_type.decode. With "in-order" true in `extra`, spans come in one time order across
// threads, and an empty batch, every few milliseconds, means that nothing more is at hand.
// With "begins-only" too, most ends are left out, and each begin has its depth.
bool replay_calls(const struct decode_job *job, GError **error);
