// What a group of devices does to make images: every instruction, and the address of every byte. It is plain data,
// the same for one device as for any strategy on several.
#pragma once

#include <array>
#include <vector>

#include "graph/graph.h"
#include "plan/profile.h"

namespace tandem {

/// A `place` is a memory space: a device's index in the plan for its arena, or kHost for the plan's host buffer.
constexpr int kHost = -1;
constexpr int64_t kAlignment = 256;

struct Region {
  int place = kHost;
  ByteRange range;

  auto operator<=>(const Region&) const = default;
};

/// Where weights come from when a device needs them.
enum class WeightTier : uint8_t {
  Checkpoint,  ///< They are read once, and stay on the device.
  Host,        ///< They are loaded repeatedly, from pinned memory.
  Disk,        ///< The same, from a file.
};

/// Weights that move as one, such as those of a block.
struct WeightGroup {
  std::vector<TensorId> weights;
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
  WeightTier source = WeightTier::Checkpoint;
  /// It is on the host, in memory that is not expected to be pinned.
  bool bounces = false;
};

constexpr int kMaxInputs = 5;

/// An op, with where the `range()` of each of its views begins in the arena.
struct Launch {
  int op = 0;
  std::array<int64_t, kMaxInputs> inputs{};
  int64_t output = 0;
};

enum class Action : uint8_t {
  Run,          ///< A segment: `launches`, which on a GPU are one CUDA graph.
  Copy,         ///< `from` to `to`, between the host and a device or between peers.
  Exchange,     ///< `transfers`, all to the host or all from it. They are small, so the compute stream makes them.
  Input,        ///< The caller's `tensor`, through `from` on the host, to `to`.
  LoadWeights,  ///< `weight_group` to `to`. It is skipped while the weights are still there.
};

struct Transfer {
  Region from, to;
};

/// A slot is the memory of one image in flight. Weights are loaded for every slot.
constexpr int kEverySlot = -1;

struct Instruction {
  Action action = Action::Run;
  int device = 0;
  Stream stream = Stream::Compute;
  int slot = 0;

  std::vector<Launch> launches;
  std::vector<Transfer> transfers;
  Region from, to;
  TensorId tensor = -1;
  int weight_group = -1;
  /// A LoadWeights whose target nothing ever overwrites, so that it can be done once, ahead of time.
  bool permanent = false;

  /// All the memory that it touches, from which the DependencyTracker derives its waits.
  std::vector<Region> reads, writes;
  double seconds = 0;

  /// The bytes that it copies to the host, or else to a device.
  int64_t copied_bytes(bool to_host) const {
    int64_t bytes = (to.place == kHost) == to_host ? to.range.size() : 0;
    for (const Transfer& each : transfers) bytes += (each.to.place == kHost) == to_host ? each.to.range.size() : 0;
    return bytes;
  }
};

struct DevicePlan {
  DeviceProfile profile;
  int64_t arena_bytes = 0;
  ByteRange workspace;
  /// Weights that are on the device throughout a loop, and those that it loads in every step.
  int64_t resident_weight_bytes = 0;
  int64_t streamed_bytes_per_step = 0;

  int64_t planned_bytes() const { return arena_bytes > 0 ? arena_bytes + profile.capabilities.context_bytes : 0; }
};

struct Output {
  TensorId tensor = -1;
  int slot = 0;
  ByteRange range;  ///< In the host buffer.
};

/// How the devices of a group share one step. They are numbered by CFG branch, then by stage and then by band.
struct Mesh {
  /// 2 where each CFG branch has devices of its own.
  int cfg = 1;
  /// The bands that the image is cut into.
  int rows = 1;
  /// The shards that the denoiser's blocks are cut into.
  int stages = 1;

  int devices() const { return cfg * rows * stages; }
  auto operator<=>(const Mesh&) const = default;
};

struct Plan {
  Graph graph;
  std::vector<DevicePlan> devices;
  std::vector<WeightGroup> weight_groups;
  int slots = 1;
  Mesh mesh;
  /// Its devices exchange rows, which takes so many instructions that each device needs a thread to issue its own.
  bool splits_rows = false;
  /// Its largest images are computed a few rows at a time.
  bool is_tiled = false;

  /// In the order of issue, stage by stage. A stage runs for any set of slots by leaving out the others'
  /// instructions, so images can join and leave between the steps of a loop.
  std::vector<Instruction> instructions;
  /// Stage i is instructions[stage_starts[i]] up to the next.
  std::vector<int> stage_starts;
  std::vector<Output> outputs;

  /// The host buffer: inputs, outputs, copies on their way between devices, and spilled tensors.
  int64_t host_bytes = 0;
  /// The part of that which exchanges of rows pass through.
  int64_t exchange_bytes = 0;
  /// Each device reads weights from files through two pinned buffers of this size.
  int64_t staging_bytes = 0;

  std::vector<int> device_ids() const {
    std::vector<int> ids;
    for (const DevicePlan& device : devices) ids.push_back(device.profile.id);
    return ids;
  }
  /// The host memory that running the plan takes, apart from weights that are kept there.
  int64_t fixed_host_bytes() const { return host_bytes + 2 * staging_bytes * std::ssize(devices); }
};

}  // namespace tandem
