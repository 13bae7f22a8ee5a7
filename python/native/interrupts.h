// Ctrl-C for threads other than the main one, which is the only one that Python tells.
#pragma once

namespace tandem::python {

/// Counts SIGINTs from now on, and passes each to Python's handler, which must be the one in force. `signal.signal`
/// undoes this, so call it again before each wait. It needs the GIL.
void count_interrupts();

unsigned interrupts();

}  // namespace tandem::python
