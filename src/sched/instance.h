// A tracefs instance of our own: ring buffers and settings apart from everybody else's.
#pragma once

#include "base/error.h"

struct instance {
	int folder; // -1 if there is none.
	int root; // Not ours to close.
	int hold; // While it is open nobody can remove the instance; closing it stops tracing.
	char path[64]; // From the root.
};

// Also removes the instances that killed runs left. Tracing is off in the new one. After a failure
// there is nothing to remove.
bool instance_create(struct instance *instance, int root, GError **error);
void instance_remove(struct instance *instance);
