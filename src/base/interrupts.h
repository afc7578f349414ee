// Letting Ctrl-C end the process without leaving a half-written output behind.
#pragma once

namespace pippin {

// For a `main`. From now on SIGINT, SIGTERM and SIGHUP wait while they are held, and then end the
// process as they would have. A second one does not wait.
void defer_interrupts_while_writing();

// These two nest. In between, call `throw_if_interrupted` often, and clean up as it unwinds.
void hold_interrupts();
void release_interrupts();
void throw_if_interrupted();

}  // namespace pippin
