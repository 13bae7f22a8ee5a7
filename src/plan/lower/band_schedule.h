// The first half of lowering for a graph that is split by rows. Each device holds just the part of a tensor that it
// touches, and whatever one device writes and another reads is exchanged through host memory as soon as it is written.
#pragma once

#include "plan/lower/op_schedule.h"

namespace tandem {

/// Each op's `site` is its device. There is one slot.
OpSchedule make_band_schedule(const Graph& graph, const Mesh& mesh);

}  // namespace tandem
