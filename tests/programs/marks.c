// Uses the marks of rearview.h, from two files. Valid as C and as C++.
#include <stdio.h>
#include <unistd.h>

#include "rearview.h"

void finish(uint64_t id);

#ifdef SECOND_FILE
void finish(uint64_t id)
{
	rearview_end(id);
}
#else
int main(int argc, char **argv)
{
	(void)argv;
	rearview_begin(1);
	rearview_begin(2);
	finish(2);
	usleep(300000);
	finish(1);
	if (argc > 1)
		rearview_snapshot(4242);
	puts("done");
	return 0;
}
#endif
