#include "plan/search/loop_simulation.h"

#include <algorithm>
#include <utility>

#include "plan/lower/codegen.h"
#include "plan/search/cost.h"

namespace tandem {
namespace {

/// A value for each edge, slot and device.
template <class T>
class EdgeTable {
 public:
  EdgeTable(size_t edges, size_t slots, size_t devices)
      : slots_(slots), devices_(devices), values_(edges * slots * devices) {}

  T& at(int edge, int slot, int device) { return values_[(edge * slots_ + slot) * devices_ + device]; }

 private:
  size_t slots_, devices_;
  std::vector<T> values_;
};

/// A device's three streams, and the ring that its streamed weights pass through.
struct DeviceClocks {
  struct RingEntry {
    int weight_group = 0;
    ByteRange range;
    /// The Run that reads it last, as an index into `run_ends`.
    size_t last_reader = 0;
    /// False once a new step has begun, which loads the weights again.
    bool is_current = true;
  };

  double compute = 0, upload = 0, download = 0;
  /// When each finished Run ended. The open one has the next index.
  std::vector<double> run_ends;
  std::vector<RingEntry> ring;
  int64_t ring_next = 0;

  void end_run() { run_ends.push_back(compute += kInstructionSeconds); }

  void begin_step() {
    ring_next = 0;
    for (RingEntry& entry : ring) entry.is_current = false;
  }

  /// Makes the next op wait for a streamed weight group, which is loaded unless it is still in the ring.
  void use_weights(int weight_group, int64_t bytes, const LoopSimulation::Device& device) {
    for (RingEntry& entry : ring) {
      if (entry.weight_group != weight_group || !entry.is_current) continue;
      entry.last_reader = run_ends.size();
      return;
    }
    end_run();
    if (ring_next + bytes > device.ring_bytes) ring_next = 0;
    const ByteRange range{ring_next, ring_next + bytes};
    ring_next = range.end;
    for (const RingEntry& entry : ring) {
      if (entry.range.overlaps(range)) upload = std::max(upload, run_ends[entry.last_reader]);
    }
    std::erase_if(ring, [&](const RingEntry& entry) { return entry.range.overlaps(range); });
    ring.push_back({weight_group, range, run_ends.size()});
    upload += kInstructionSeconds + static_cast<double>(bytes) / device.weight_rate;
    compute = std::max(compute, upload);
  }
};

}  // namespace

/// Plays steps of the loop on one clock for each stream.
class LoopSimulation::Player {
 public:
  Player(const LoopSimulation& loop, std::span<const Device> devices)
      : loop_(loop),
        graph_(loop.graph_),
        devices_(devices),
        clocks_(devices.size()),
        arrivals_(graph_.edges.size(), loop.slots_, devices.size()) {}

  /// Returns the time at which the step ends.
  double play_step(int images) {
    for (DeviceClocks& clocks : clocks_) clocks.begin_step();
    for (const Segment& segment : loop_.segments_) {
      if (segment.slot >= images) continue;
      receive_from_previous_step(segment);
      run(segment);
      send_outputs(segment);
    }
    return std::ranges::max_element(clocks_, {}, &DeviceClocks::compute)->compute;
  }

 private:
  void run(const Segment& segment) {
    const int index = loop_.device_of_[segment.first_block];
    const Device& device = devices_[index];
    DeviceClocks& clocks = clocks_[index];
    for (int block = segment.first_block; block < segment.end_block; ++block) {
      for (const int group : graph_.blocks[block].weight_groups) {
        if (device.streams[group] != 0) clocks.use_weights(group, graph_.weight_groups[group].bytes, device);
      }
      for (const int edge : graph_.blocks[block].inputs) {
        clocks.compute = std::max(clocks.compute, arrivals_.at(edge, segment.slot, index));
      }
      clocks.compute += device.block_seconds[block];
    }
    clocks.end_run();
  }

  /// A variable of the loop is copied just before the segment that reads it.
  void receive_from_previous_step(const Segment& segment) {
    for (int block = segment.first_block; block < segment.end_block; ++block) {
      for (const int edge : graph_.blocks[block].inputs) {
        const int writer = graph_.edges[edge].last_writer;
        if (writer < block || graph_.blocks[writer].stage != loop_.stage_) continue;
        copy(edge, segment.slot, loop_.device_of_[writer], loop_.device_of_[block]);
      }
    }
  }

  /// Any other tensor is copied just after the segment that writes it, in the order in which they are needed.
  void send_outputs(const Segment& segment) {
    const int device = loop_.device_of_[segment.first_block];
    reads_.clear();
    for (int block = segment.first_block; block < segment.end_block; ++block) {
      for (const int edge : graph_.blocks[block].outputs) {
        arrivals_.at(edge, segment.slot, device) = clocks_[device].compute;
        for (const int reader : graph_.edges[edge].readers) {
          if (reader < block || graph_.blocks[reader].stage != loop_.stage_) continue;
          if (loop_.device_of_[reader] != device) reads_.emplace_back(reader, edge);
        }
      }
    }
    std::ranges::sort(reads_);
    for (const auto& [reader, edge] : reads_) copy(edge, segment.slot, device, loop_.device_of_[reader]);
  }

  /// Through the host, unless the receiver already has the latest value.
  void copy(int edge, int slot, int from, int to) {
    const double written = arrivals_.at(edge, slot, from);
    double& arrival = arrivals_.at(edge, slot, to);
    if (arrival >= written) return;
    const auto bytes = static_cast<double>(graph_.edges[edge].bytes);
    double& download = clocks_[from].download;
    double& upload = clocks_[to].upload;
    download = std::max(download, written) + kInstructionSeconds + bytes / devices_[from].download_rate;
    upload = std::max(upload, download) + kInstructionSeconds + bytes / devices_[to].upload_rate;
    arrival = upload;
  }

  const LoopSimulation& loop_;
  const BlockGraph& graph_;
  std::span<const Device> devices_;
  std::vector<DeviceClocks> clocks_;
  EdgeTable<double> arrivals_;              // When each device has had the latest value that it was given.
  std::vector<std::pair<int, int>> reads_;  // The blocks elsewhere that read the latest segment, each with its edge.
};

LoopSimulation::LoopSimulation(const BlockGraph& graph, std::span<const int> device_of, int stage, int slots,
                               Turns turns)
    : graph_(graph), device_of_(device_of), stage_(stage), slots_(slots) {
  const int first = graph.stage_starts[stage];
  std::vector<int> round_of(graph.blocks.size());
  struct Branch {
    int latest_block = -1;
    int ops = 0;
  };
  std::vector<Branch> branches;
  for (int index = first; index < graph.stage_starts[stage + 1]; ++index) {
    const BlockGraph::Block& block = graph.blocks[index];
    branches.resize(std::max<size_t>(branches.size(), block.branch + 1));
    Branch& branch = branches[block.branch];
    // A block runs in the round of the blocks that it follows, or in the next if one of those is on another device.
    int& round = round_of[index];
    const auto follow = [&](int other) {
      if (other < first || other >= index) return;
      round = std::max(round, round_of[other] + (device_of[other] == device_of[index] ? 0 : 1));
    };
    follow(branch.latest_block);
    const int ops = branch.ops + block.end_op - block.first_op;
    if (turns == Turns::AfterEachBlock && branch.latest_block >= 0) ++round;
    if (turns == Turns::AfterManyOps) round += ops / kOpsPerRound - branch.ops / kOpsPerRound;
    for (const int edge : block.inputs) follow(graph.edges[edge].last_writer);
    branch = {index, ops};

    if (segments_.empty() || segments_.back().round != round || segments_.back().branch != block.branch) {
      segments_.push_back({.round = round, .branch = block.branch, .first_block = index});
    }
    segments_.back().end_block = index + 1;
  }

  const size_t per_slot = segments_.size();
  for (int slot = 1; slot < slots; ++slot) {
    for (size_t i = 0; i < per_slot; ++i) {
      segments_.push_back(segments_[i]);
      segments_.back().slot = slot;
    }
  }
  std::ranges::sort(segments_);
}

// As in `make_op_schedule`, a copy's source stays live through the sender's next segment, and its target is live from
// the start of the receiver's previous one. Those may lie in another step, so two steps are followed.
std::vector<int64_t> LoopSimulation::activation_bytes(size_t devices) const {
  struct Memory {
    int64_t live = 0;
    /// Of the device's latest segment.
    int64_t segment_peak = 0, sent = 0;
  };
  std::vector<Memory> memories(devices);
  std::vector<int64_t> peaks(devices);
  EdgeTable<int> reads_left(graph_.edges.size(), slots_, devices);

  const auto write = [&](int edge, int slot, int writer) {
    const int64_t bytes = graph_.edges[edge].bytes;
    bool is_sent = false;
    for (const int reader : graph_.edges[edge].readers) {
      const int device = device_of_[reader];
      if (reads_left.at(edge, slot, device)++ > 0) continue;
      memories[device].live += bytes;
      if (device == writer) continue;
      is_sent = true;
      memories[device].segment_peak += bytes;
      peaks[device] = std::max(peaks[device], memories[device].segment_peak);
    }
    if (is_sent) memories[writer].sent += bytes;
  };
  for (size_t i = 0; i < 2 * segments_.size(); ++i) {
    const Segment& segment = segments_[i % segments_.size()];
    const int device = device_of_[segment.first_block];
    Memory& memory = memories[device];
    const int64_t sent_before = std::exchange(memory.sent, 0);
    memory.segment_peak = 0;
    for (int index = segment.first_block; index < segment.end_block; ++index) {
      const BlockGraph::Block& block = graph_.blocks[index];
      const int64_t bytes = memory.live + sent_before + memory.sent + block.scratch_bytes;
      memory.segment_peak = std::max(memory.segment_peak, bytes);
      for (const int edge : block.inputs) {
        int& left = reads_left.at(edge, segment.slot, device);
        if (left == 1) memory.live -= graph_.edges[edge].bytes;
        if (left > 0) --left;
      }
      for (const int edge : block.outputs) {
        if (!graph_.edges[edge].persistent) write(edge, segment.slot, device);
      }
    }
    peaks[device] = std::max(peaks[device], memory.segment_peak);
  }
  return peaks;
}

double LoopSimulation::seconds(std::span<const Device> devices, int images, int model_calls) const {
  Player player(*this, devices);
  double end = 0;
  double step_seconds = 0;
  for (int step = 0; step < std::min(model_calls, kStepsToSettle); ++step) {
    const double start = end;
    end = player.play_step(images);
    step_seconds = end - start;
  }
  return end + std::max(0, model_calls - kStepsToSettle) * step_seconds;
}

}  // namespace tandem
