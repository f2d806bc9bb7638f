#include "record/program.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/io.h"
#include "symbols/module.h"

enum {
	HEAD_BYTES = 256, // As much of a script's first line as the kernel reads.
	MOST_INTERPRETERS = 4,
};

#define refuse(error, code, ...) (g_set_error(error, PROGRAM_ERROR, code, __VA_ARGS__), false)

static bool check_file(const char *path, int depth, GError **error);

static bool check_script(const char *path, const char *line, int depth, GError **error)
{
	line += strspn(line, " \t");
	g_autofree char *interpreter = g_strndup(line, strcspn(line, " \t\n"));
	if (g_str_has_suffix(interpreter, "\r"))
		return refuse(
			error, PROGRAM_NOT_FOUND,
			"%s has Windows line ends, which spoil its #! line; remove them with: sed -i 's/\\r$//' %s",
			path, path);
	if (!*interpreter || depth == MOST_INTERPRETERS ||
	    check_file(interpreter, depth + 1, error))
		return true;
	g_prefix_error(error, "the #! line of %s: ", path);
	return false;
}

static bool check_elf(const char *path, GError **error)
{
	g_autoptr(GError) problem = NULL;
	g_autoptr(module_t) module = module_open(path, NULL, &problem);
	if (error_is(problem, ERROR_UNSUPPORTED))
		return refuse(
			error, PROGRAM_CANNOT_RUN,
			"%s; rearview records x86-64 Linux programs only, so build it for that",
			problem->message);
	if (error_is(problem, ERROR_DAMAGED))
		return refuse(error, PROGRAM_CANNOT_RUN, "%s; build or install it again",
			      problem->message);
	if (!module)
		return true;
	const struct module_info *info = module_info(module);
	if (!info->entry || !info->segment_count)
		return refuse(error, PROGRAM_CANNOT_RUN,
			      "%s is a library or an object file; run a program that uses it",
			      path);
	if (info->interpreter && access(info->interpreter, F_OK) < 0)
		return refuse(
			error, PROGRAM_NOT_FOUND,
			"%s needs the loader %s, which is not here; install it, or run the program where it was built",
			path, info->interpreter);
	return true;
}

static bool check_permission(const char *path, GError **error)
{
	struct stat status;
	struct statvfs mount;
	if (stat(path, &status) < 0)
		return refuse(error, errno == EACCES ? PROGRAM_CANNOT_RUN : PROGRAM_NOT_FOUND,
			      "cannot run %s: %s; check the path", path, g_strerror(errno));
	if (!S_ISREG(status.st_mode))
		return refuse(error, PROGRAM_CANNOT_RUN, "%s is %s; name a program", path,
			      S_ISDIR(status.st_mode) ? "a directory" : "not a regular file");
	if (eaccess(path, X_OK) == 0)
		return true;
	if (statvfs(path, &mount) == 0 && (mount.f_flag & ST_NOEXEC))
		return refuse(error, PROGRAM_CANNOT_RUN,
			      "%s is on a file system mounted noexec; copy it elsewhere", path);
	return refuse(error, PROGRAM_CANNOT_RUN, "%s is not executable; to make it so: chmod +x %s",
		      path, path);
}

static bool check_file(const char *path, int depth, GError **error)
{
	if (!check_permission(path, error))
		return false;
	char head[HEAD_BYTES + 1] = "";
	g_auto(scoped_fd) fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t size = fd < 0 ? -1 : fd_read(fd, head, HEAD_BYTES, path, NULL);
	if (size < 0)
		return true; // It may still be executed.
	if (g_str_has_prefix(head, "#!"))
		return check_script(path, head + 2, depth, error);
	if (g_str_has_prefix(head, ELFMAG))
		return check_elf(path, error);
	// Text without a #! line goes to the shell, as it does from a shell.
	return (ssize_t)strlen(head) == size ||
	       refuse(error, PROGRAM_CANNOT_RUN,
		      "%s is neither a Linux (ELF) program nor a script; build it for x86-64 Linux",
		      path);
}

// As execvp() searches: the first that is executable, else the first that exists.
static char *search_path(const char *name)
{
	const char *variable = g_getenv("PATH");
	g_auto(GStrv) folders = g_strsplit(variable ? variable : "/bin:/usr/bin", ":", -1);
	g_autofree char *fallback = NULL;
	for (char **folder = folders; *folder; folder++) {
		g_autofree char *path = g_build_filename(**folder ? *folder : ".", name, NULL);
		if (!g_file_test(path, G_FILE_TEST_IS_REGULAR))
			continue;
		if (eaccess(path, X_OK) == 0)
			return g_steal_pointer(&path);
		if (!fallback)
			fallback = g_steal_pointer(&path);
	}
	return g_steal_pointer(&fallback);
}

char *program_find(const char *name, GError **error)
{
	g_autofree char *path = strchr(name, '/') ? g_strdup(name) : search_path(name);
	if (path)
		return check_file(path, 0, error) ? g_steal_pointer(&path) : NULL;
	if (g_file_test(name, G_FILE_TEST_IS_REGULAR))
		g_set_error(error, PROGRAM_ERROR, PROGRAM_NOT_FOUND,
			    "'%s' is not found in PATH; for the file here, write ./%s", name, name);
	else
		g_set_error(error, PROGRAM_ERROR, PROGRAM_NOT_FOUND,
			    "'%s' is not found in PATH; check the name, or give its path", name);
	return NULL;
}

void redirect_to_null(int fd)
{
	g_auto(scoped_fd) null = open("/dev/null", O_RDWR | O_CLOEXEC);
	if (null >= 0)
		dup2(null, fd);
}

void close_inherited_descriptors(void)
{
	g_autoptr(GDir) folder = g_dir_open("/proc/self/fd", 0, NULL);
	for (const char *name; folder && (name = g_dir_read_name(folder));) {
		int fd = (int)strtol(name, NULL, 10);
		if (fd > STDERR_FILENO && fcntl(fd, F_GETFD) == 0)
			close(fd);
	}
}

static G_NORETURN void run_child(const struct program_options *options, int gate)
{
	// Yama lets a process trace only its descendants, and the keeper is a sibling. Naming their
	// parent covers it. Without Yama this fails, and is not needed.
	prctl(PR_SET_PTRACER, getppid());
	char byte = 0;
	if (write(gate, &byte, 1) != 1 || read(gate, &byte, 1) != 1)
		_exit(PROGRAM_CANNOT_RUN);
	if (options->quiet) {
		redirect_to_null(STDOUT_FILENO);
		redirect_to_null(STDERR_FILENO);
	} else if (options->stdout_to_stderr) {
		dup2(STDERR_FILENO, STDOUT_FILENO);
	}
	if (options->ignore_sigchld)
		signal(SIGCHLD, SIG_IGN);
	sigprocmask(SIG_SETMASK, &options->mask, NULL);
	execvp(options->path, options->words);
	int number = errno;
	send(gate, &number, sizeof(number), MSG_NOSIGNAL);
	// Stays until the gate closes, or its end would be recorded as that of the program.
	fd_read(gate, &byte, 1, "", NULL);
	_exit(PROGRAM_CANNOT_RUN);
}

bool program_fork(struct program *program, const struct program_options *options, GError **error)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return fail_errno(error, "cannot start %s", options->path);
	pid_t pid = fork();
	if (pid == 0) {
		close(ends[0]);
		run_child(options, ends[1]);
	}
	*program = (struct program){ MAX(pid, 0), ends[0] };
	fd_close(&ends[1]);
	char ready;
	return (pid > 0 && read(program->gate, &ready, 1) == 1) ||
	       fail_errno(error, "cannot start %s", options->path);
}

bool program_go(struct program *program, const char *path, GError **error)
{
	close_inherited_descriptors();
	redirect_to_null(STDIN_FILENO);
	int number = 0;
	bool failed = send(program->gate, "", 1, MSG_NOSIGNAL) == 1 &&
		      fd_read(program->gate, &number, sizeof(number), path, NULL) == sizeof(number);
	if (failed)
		return refuse(error, number == ENOENT ? PROGRAM_NOT_FOUND : PROGRAM_CANNOT_RUN,
			      "cannot run %s: %s%s", path, g_strerror(number),
			      number == ETXTBSY ? "; wait until it is written" : "");
	fd_close(&program->gate);
	return true;
}

int program_wait(struct program *program)
{
	fd_close(&program->gate);
	siginfo_t info = { 0 };
	if (program->pid)
		TEMP_FAILURE_RETRY(waitid(P_PID, program->pid, &info, WEXITED | WNOWAIT));
	return info.si_code == CLD_KILLED || info.si_code == CLD_DUMPED ? 128 + info.si_status :
									  info.si_status;
}

void program_reap(struct program *program)
{
	fd_close(&program->gate);
	if (program->pid)
		TEMP_FAILURE_RETRY(waitpid(program->pid, NULL, 0));
	program->pid = 0;
}
