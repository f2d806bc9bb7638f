// The front's signals. SIGINT, SIGTERM and SIGHUP end the recording and SIGUSR2 takes a snapshot;
// a started program gets each of the first three, and SIGQUIT, exactly once. There is one relay
// in a process, and it works from signal handlers, so that the front is free to decode.
#pragma once

#include <signal.h>
#include <stdbool.h>

// Holds those signals back, so that no child is born with the handlers, and returns the mask
// that the process had. With `for_program` it forks a helper.
sigset_t relay_prepare(bool for_program);
// In a child that will not run exec: closes the descriptor that leads to the helper.
void relay_leave(void);
// `socket` takes the requests of channel.h. `program` may be 0.
void relay_start(int socket, pid_t program);
// Whether the user, having ended the recording, has later interrupted again.
bool relay_is_impatient(void);
// Puts the signals back as they were. Does nothing unless relay_prepare() was called.
void relay_stop(void);
