// The modules of a target, found without touching it, and what triggers match in them.
#pragma once

#include "record/channel.h"
#include "record/triggers.h"

typedef struct survey {
	GPtrArray *modules; // Of struct module. Empty if the target cannot be looked into.
	GPtrArray *programs; // Those of them that are main programs.
	bool is_script; // So what it will run is unknown.
} survey_t;

// For a program to start: its file, at `path`, and the libraries that its loader would load.
// Otherwise what the processes have loaded, and their descendants unless `no_children`.
// Unless the program `will_run` anyway, a loader that is not one of the machine's is not run.
struct survey *survey_new(const struct recording_options *options, const char *path, bool will_run);
void survey_free(struct survey *survey);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(survey_t, survey_free)

// For a watch that matches nothing: warns if its module may yet be loaded, and otherwise fails.
bool survey_accept_miss(const struct survey *survey, const struct watch *watch, bool will_start,
			struct outbox *outbox, GError **error);
// Reports what each watch matches, and fails for one that never can.
bool survey_check(const struct survey *survey, const struct triggers *triggers, bool will_start,
		  struct outbox *outbox, GError **error);
