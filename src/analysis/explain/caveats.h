// What an explanation cannot know, and how to find out.
#pragma once

#include "analysis/explain/subject.h"

// The `notes` of an explanation whose other members are set, as sentences.
json_t *caveats_of(const struct evidence *evidence, const struct subject *subject,
		   const json_t *explanation);
