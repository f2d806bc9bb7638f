#include "formats/output.h"

#include <string.h>

#define ENTRY(name) extern const struct writer_type name;
#include "writers.inc"
#undef ENTRY

static const struct writer_type *const types[] = {
#define ENTRY(name) &(name),
#include "writers.inc"
#undef ENTRY
	NULL
};

struct output {
	const struct writer_type *type;
	struct outfile *file;
	struct writer *writer;
};

const struct writer_type *writer_type_named(const char *name, GError **error)
{
	g_autoptr(GString) known = g_string_new(NULL);
	for (const struct writer_type *const *type = types; *type; type++) {
		if (g_ascii_strcasecmp((*type)->name, name) == 0)
			return *type;
		g_string_append_printf(known, "%s%s", known->len ? ", " : "", (*type)->name);
	}
	g_set_error(error, REARVIEW_ERROR, ERROR_USAGE,
		    "there is no format '%s'; the formats are %s", name, known->str);
	return NULL;
}

const struct writer_type *writer_type_of_path(const char *path)
{
	g_autofree char *plain = g_strdup(path);
	if (compression_of_path(plain) != COMPRESSION_NONE && !g_str_has_suffix(plain, ".tgz"))
		*strrchr(plain, '.') = '\0';
	for (const struct writer_type *const *type = types; *type; type++) {
		for (size_t i = 0; i < G_N_ELEMENTS((*type)->suffixes); i++) {
			const char *suffix = (*type)->suffixes[i];
			if (suffix && g_str_has_suffix(plain, suffix))
				return *type;
		}
	}
	return NULL;
}

struct output *output_open(const char *path, const char *format, GError **error)
{
	g_autoptr(output_t) output = g_new0(struct output, 1);
	output->type = format ? NULL : writer_type_of_path(path);
	if (!output->type)
		output->type = writer_type_named(format ? format : "fxt", error);
	if (!output->type)
		return NULL;
	enum compression compression = compression_of_path(path);
	if (compression == COMPRESSION_NONE && output->type->gzipped &&
	    !g_str_has_suffix(path, ".tar"))
		compression = COMPRESSION_GZIP;
	output->file = outfile_open(path, compression, error);
	if (!output->file)
		return NULL;
	if (output->type->binary && outfile_is_terminal(output->file)) {
		g_set_error(error, REARVIEW_ERROR, ERROR_USAGE,
			    "%s is a terminal, and the %s format is not text; name a file with -o",
			    outfile_name(output->file), output->type->name);
		return NULL;
	}
	return g_steal_pointer(&output);
}

void output_free(struct output *output)
{
	if (!output)
		return;
	if (output->writer)
		output->writer->free(output->writer);
	outfile_free(output->file);
	g_free(output);
}

struct sink *output_start(struct output *output, struct trace *trace)
{
	output->writer = output->type->create(trace, output->file);
	return &output->writer->sink;
}

struct tape_deck *output_deck(const struct output *output)
{
	return output->writer && output->type->deck ? output->type->deck(output->writer) : NULL;
}

bool output_finish(struct output *output, GError **error)
{
	return output->writer->finish(output->writer, error) && outfile_commit(output->file, error);
}

const struct writer_type *output_type(const struct output *output)
{
	return output->type;
}
