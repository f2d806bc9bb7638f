// A program that rearview starts. It is the front's own child and inherits all that it would
// from a shell; the only difference is that it waits, before exec, until it is being recorded.
#pragma once

#include <signal.h>

#include "base/error.h"

// The code of such an error is the exit status that a shell would give.
#define PROGRAM_ERROR (g_quark_from_static_string("rearview-program"))

enum program_error {
	PROGRAM_CANNOT_RUN = 126,
	PROGRAM_NOT_FOUND = 127,
};

// The file that `name` stands for, sought in PATH if it has no slash. Fails with PROGRAM_ERROR
// if it could not run or could not be recorded.
char *program_find(const char *name, GError **error);

struct program_options {
	const char *path;
	char **words;
	bool stdout_to_stderr, quiet;
	sigset_t mask; // These two are what rearview itself was started with.
	bool ignore_sigchld;
};

struct program {
	pid_t pid; // 0 if there is none, or it has been reaped.
	int gate; // The child waits on the other end, and exits if this one closes.
};

bool program_fork(struct program *program, const struct program_options *options, GError **error);
// Lets it run exec, and waits until it has. Standard input and the inherited descriptors are
// then the program's alone. If exec fails, the child lives until program_wait().
bool program_go(struct program *program, const char *path, GError **error);
// Waits for its end, and returns the status as a shell gives it. It stays a zombie, so that its
// pid is still safe to signal, until program_reap().
int program_wait(struct program *program);
void program_reap(struct program *program);

// Closes the descriptors above stderr that a started program inherits. A pipe that the program
// closes must not stay open because rearview has a copy.
void close_inherited_descriptors(void);
void redirect_to_null(int fd);
