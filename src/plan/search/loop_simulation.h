// One loop of a placed BlockGraph: the memory and the time that lowering and `predict_seconds` would find, to within a
// few percent and some fifty times sooner. It follows their order of issue, with blocks in place of ops.
#pragma once

#include <span>
#include <vector>

#include "plan/search/block_graph.h"

namespace tandem {

class LoopSimulation {
 public:
  /// What the simulation needs to know of a device.
  struct Device {
    std::span<const double> block_seconds;
    /// Bytes a second: of activations over the link, and of weights from wherever they are kept.
    double upload_rate = 1, download_rate = 1, weight_rate = 1;
    int64_t ring_bytes = 0;
    /// By weight group, whether it passes through the ring.
    std::vector<char> streams;
  };

  /// When a branch or a slot lets the next one have its turn, besides at each change of device.
  enum class Turns : uint8_t { Never, AfterManyOps, AfterEachBlock };

  /// `device_of` is by block. It and the graph must outlive this. Devices that share rows count as one.
  LoopSimulation(const BlockGraph& graph, std::span<const int> device_of, int stage, int slots, Turns turns);

  /// By device, the peak of the activations that do not outlive the stage, with every slot in use.
  std::vector<int64_t> activation_bytes(size_t devices) const;
  /// The time that `images`, side by side, take for the whole loop.
  double seconds(std::span<const Device> devices, int images, int model_calls) const;

 private:
  /// Consecutive blocks of one branch and slot on one device.
  struct Segment {
    int round = 0, slot = 0, branch = 0;
    int first_block = 0, end_block = 0;

    auto operator<=>(const Segment&) const = default;
  };
  class Player;

  const BlockGraph& graph_;
  std::span<const int> device_of_;
  int stage_;
  int slots_;
  std::vector<Segment> segments_;  // In the order of issue.
};

}  // namespace tandem
