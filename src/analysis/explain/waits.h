// What the C library's functions are for, as far as their names tell.
#pragma once

#include <stdbool.h>

enum wait_role {
	WAIT_NONE,
	WAIT_FOR_WORK, // However long it takes, nothing is late: epoll_wait(), accept().
	WAIT_ON_PURPOSE, // Slow only as a part of something else: sleep(), pthread_cond_wait().
};

enum wait_role wait_role_of(const char *function_name);

enum primitive {
	PRIMITIVE_NONE,
	PRIMITIVE_MUTEX,
	PRIMITIVE_RWLOCK,
	PRIMITIVE_CONDITION,
	PRIMITIVE_SEMAPHORE,
};

struct sync_role {
	enum primitive primitive;
	bool releases; // Otherwise it waits.
};

struct sync_role sync_role_of(const char *function_name);
