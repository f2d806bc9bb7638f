// The other file of marks.c.
#include "rearview.h"

void finish(uint64_t id);

void finish(uint64_t id)
{
	rearview_end(id);
}
