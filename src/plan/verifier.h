// Proves a plan safe by simulating it on symbols. It trusts nothing that lowering worked out: it goes by the graph's
// own views, not by the reads and writes that instructions declare.
#pragma once

#include "plan/plan.h"

namespace tandem {

/// Throws an Error unless, with all slots together and with each one joining late:
///  - everything lies within its arena, on its own device and within the limit;
///  - every op reads exactly the tensor that the graph says, as last written. So no two live tensors overlap, and
///    nothing is needed before its producer has been issued, which is the only way that streams could deadlock;
///  - any two streams that touch the same bytes, one of them writing, are ordered by waits.
void verify(const Plan& plan);

}  // namespace tandem
