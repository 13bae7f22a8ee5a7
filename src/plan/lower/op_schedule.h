// The first half of lowering: puts the ops of a placed graph in their order of issue, with the copies that cuts between
// devices need. Allocations have no addresses yet, and every weight is assumed to be on its device.
#pragma once

#include <span>
#include <vector>

#include "plan/placement.h"

namespace tandem {

/// A launch blocks once about a thousand kernels are queued on a device. So branches that run side by side are issued
/// alternately, this many ops at a time, or the second would start late in every step.
constexpr int kOpsPerRound = 128;

/// A position in an allocation. Weights and absent operands have no allocation.
struct BufferOffset {
  int allocation = -1;
  int64_t offset = 0;
};

struct Allocation {
  /// A device's index in the plan, or kHost.
  int memory_space = kHost;
  int64_t bytes = 0;
  /// It outlives a stage, or the host touches it outside the order of the streams, so it shares memory with nothing.
  bool persistent = false;
  int stage = -1;
  /// Its lifetime, as indices into its stage's ops. In a loop they may reach into the previous and the next step.
  int first = 0, last = 0;
  int64_t address = 0;
  /// Allocations share memory only within a pool. Exchanges have one for each site, from 1 on, or sites that should run
  /// side by side would wait for each other's host memory.
  int pool = 0;
};

struct ScheduledOp {
  Action action =
      Action::Run;  ///< A Run is of one op here, and an Exchange of one transfer. There is no LoadWeights yet.
  int device = 0;
  int slot = 0;
  int op = -1;
  /// It waits for a copy, so it must not join the ops before it, which need not wait.
  bool begins_run = false;
  /// A Copy between the host and a band, on its way from or to another band of the same site.
  bool is_exchange = false;
  /// A download may go on beside so many of its sender's next segments.
  int overlapped_segments = 1;
  TensorId tensor = -1;
  int64_t bytes = 0;
  /// A Copy or an Input has one input.
  std::array<BufferOffset, kMaxInputs> inputs{};
  BufferOffset output;
};

struct OpSchedule {
  std::vector<std::vector<ScheduledOp>> stages;
  std::vector<Allocation> allocations;

  /// An output of the graph, in host memory.
  struct Result {
    TensorId tensor = -1;
    int slot = 0;
    int allocation = 0;
  };
  std::vector<Result> results;
};

OpSchedule make_op_schedule(const Graph& graph, const Placement& placement, std::span<const DeviceProfile> devices,
                            int slots);

}  // namespace tandem
