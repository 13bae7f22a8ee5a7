// Ctrl-C and SIGTERM as a request to stop at the next safe point. A second one stops the program at once.
#pragma once

namespace tandem::cli {

void catch_interrupts();
/// Whether one has come.
bool interrupted();
/// Throws Cancelled once one has come.
void check_interrupt();
/// The status that a shell gives a program which that signal ended: 130 for Ctrl-C.
int end_as_interrupted();

}  // namespace tandem::cli
