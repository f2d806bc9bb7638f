// Counts and texts in JSON objects. What is absent or of another type reads as 0 or "".
#pragma once

#include <stdint.h>

#include "base/text.h"

static inline uint64_t field_count(const json_t *object, const char *key)
{
	json_int_t value = json_integer_value(json_object_get(object, key));
	return MAX(value, 0);
}

static inline const char *field_text(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));
	return text ? text : "";
}

static inline void field_set_count(json_t *object, const char *key, uint64_t value)
{
	json_object_set_new(object, key, json_integer(MIN(value, INT64_MAX)));
}

static inline void field_set_text(json_t *object, const char *key, const char *text)
{
	json_object_set_new(object, key, text_json(text));
}
