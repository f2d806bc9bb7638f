// A plug-in for puppet.c that asks for a snapshot.
#include "rearview.h"

int plugin_work(int value)
{
	rearview_snapshot(value);
	return value;
}
