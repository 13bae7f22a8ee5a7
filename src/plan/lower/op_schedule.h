// The first half of a plan: a placed graph as steps in their order of issue, with the copies that its cuts need.
// Memory is still blocks without addresses, and weights are taken to be at hand.
#pragma once

#include <span>
#include <vector>

#include "plan/placement.h"

namespace tandem {

/// A position in a block. Weights and absent operands have none.
struct BufferOffset {
  int block = -1;
  int64_t offset = 0;
};

struct Allocation {
  int place = kHost;
  int64_t bytes = 0;
  /// It outlives a stage, or the host touches it outside the order of the streams, so it shares memory with nothing.
  bool persistent = false;
  int stage = -1;
  /// The steps of its stage between which it needs its memory. In a loop they may reach into the turns on either side.
  int first = 0, last = 0;
  int64_t address = 0;
};

struct ScheduledOp {
  Action action = Action::Run;  ///< A Run is of one op here. There is no LoadWeights yet.
  int device = 0;
  int slot = 0;
  int op = -1;
  /// It waits for a copy, which the ops before it need not do.
  bool begins_run = false;
  TensorId tensor = -1;
  int64_t bytes = 0;
  /// A Copy or an Input has one input.
  std::array<BufferOffset, kMaxInputs> inputs{};
  BufferOffset output;
};

struct OpSchedule {
  std::vector<std::vector<ScheduledOp>> stages;
  std::vector<Allocation> blocks;

  struct Result {
    TensorId tensor = -1;
    int slot = 0;
    int block = 0;
  };
  std::vector<Result> results;
};

OpSchedule make_op_schedule(const Graph& graph, const Placement& placement, std::span<const DeviceProfile> devices,
                            int slots);

}  // namespace tandem
