// Uses the marks of rearview.h, with marks_end.c. Valid as C and as C++.
#include <stdio.h>
#include <unistd.h>

#include "rearview.h"

void finish(uint64_t id);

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
