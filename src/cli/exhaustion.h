// Running into a limit of the process is an error with a remedy, not an abort or a signal.
#pragma once

// From now on, running out of memory or threads prints an error and ends the process, and a write
// beyond `ulimit -f` fails with EFBIG. A program that is started inherits none of this.
void exhaustion_guard(void);
// The exit status for it, in place of EXIT_FAILED.
void exhaustion_set_status(int status);
