#include "base/units.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

struct unit {
	const char *name;
	double factor;
};

// A decimal number and one of `units`, whose list ends in a NULL name.
static bool parse_scaled(const char *text, const struct unit *units, uint64_t *out)
{
	g_autofree char *copy = g_strstrip(g_strdup(text));
	size_t length = strspn(copy, "0123456789.");
	g_autofree char *digits = g_strndup(copy, length);
	char *end;
	double number = g_ascii_strtod(digits, &end);
	if (end == digits || *end)
		return false;
	const char *name = g_strchug(copy + length);
	for (const struct unit *unit = units; unit->name; unit++) {
		bool bare_zero = !*name && number == 0;
		if ((bare_zero || !g_ascii_strcasecmp(name, unit->name)) &&
		    number * unit->factor < 0x1p63) {
			*out = llround(number * unit->factor);
			return true;
		}
	}
	return false;
}

bool duration_parse(const char *text, uint64_t *ns, GError **error)
{
	// The micro sign and the Greek mu look alike, and keyboards produce either.
	static const struct unit units[] = {
		{ "ns", 1 },	 { "us", 1e3 },	  { "\u00b5s", 1e3 }, { "\u03bcs", 1e3 },
		{ "ms", 1e6 },	 { "s", 1e9 },	  { "sec", 1e9 },     { "m", 60e9 },
		{ "min", 60e9 }, { "h", 3600e9 }, { NULL, 0 },
	};
	return parse_scaled(text, units, ns) ||
	       fail_with(
		       error, ERROR_USAGE,
		       "'%s' is not a duration; write a number and a unit, as in 500us, 2ms, 1.5s or 1m",
		       text);
}

bool size_parse(const char *text, uint64_t *bytes, GError **error)
{
	static const struct unit units[] = {
		{ "", 1 },	   { "b", 1 },	      { "k", 0x1p10 },	 { "kb", 0x1p10 },
		{ "kib", 0x1p10 }, { "m", 0x1p20 },   { "mb", 0x1p20 },	 { "mib", 0x1p20 },
		{ "g", 0x1p30 },   { "gb", 0x1p30 },  { "gib", 0x1p30 }, { "t", 0x1p40 },
		{ "tb", 0x1p40 },  { "tib", 0x1p40 }, { NULL, 0 },
	};
	return parse_scaled(text, units, bytes) ||
	       fail_with(error, ERROR_USAGE,
			 "'%s' is not a size; write a number and a unit, as in 64k, 4M or 1g",
			 text);
}

struct short_text duration_text(uint64_t ns)
{
	static const char *const names[] = { "ns", "µs", "ms", "s" };
	double value = ns;
	size_t unit = 0;
	for (; value >= 999.5 && unit + 1 < G_N_ELEMENTS(names); unit++)
		value /= 1000;
	int decimals = unit == 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
	struct short_text out;
	snprintf(out.text, sizeof(out.text), "%.*f %s", decimals, value, names[unit]);
	return out;
}

struct short_text size_text(uint64_t bytes)
{
	static const char *const names[] = { "B", "K", "M", "G", "T" };
	double value = bytes;
	size_t unit = 0;
	for (; value >= 1024 && unit + 1 < G_N_ELEMENTS(names); unit++)
		value /= 1024;
	struct short_text out;
	snprintf(out.text, sizeof(out.text), "%.*f%s", value == floor(value) ? 0 : 1, value,
		 names[unit]);
	return out;
}

struct short_text count_text(uint64_t count)
{
	char digits[24];
	int length = snprintf(digits, sizeof(digits), "%" PRIu64, count);
	struct short_text out = { "" };
	for (int i = 0, at = 0; i < length; i++) {
		if (i && (length - i) % 3 == 0)
			out.text[at++] = ',';
		out.text[at++] = digits[i];
	}
	return out;
}
