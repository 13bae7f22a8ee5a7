#include "plan/search/estimator.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/bytes.h"
#include "plan/lower/packing.h"
#include "plan/search/loop_simulation.h"

namespace tandem {
namespace {

/// Kernels index an image with 32 bits.
constexpr int64_t kMaxWholeImageBytes = 2 * kGiB;
constexpr int64_t kMaxTileBytes = 512 * kMiB;
constexpr int64_t kNeverSpill = std::numeric_limits<int64_t>::max();
/// An estimate of memory may be too high by these shares, so only a larger shortfall rules a candidate out.
constexpr double kMemoryErrorInLoops = 0.1;
constexpr double kMemoryErrorElsewhere = 0.03;

/// No tiling; then tiles of an eighth of the largest image; then smaller ones, with more and more images in host
/// memory.
std::vector<std::optional<RowTiling>> tilings_for(const Graph& graph) {
  int64_t largest = 0;
  for (const Op& op : graph.ops) {
    if (!graph.stages[op.stage].loops) largest = std::max(largest, op.output.range().size());
  }
  const auto tile = [&](int64_t parts) { return std::min(largest / parts, kMaxTileBytes); };
  std::vector<std::optional<RowTiling>> tilings;
  if (largest <= kMaxWholeImageBytes) tilings.emplace_back();
  tilings.emplace_back(RowTiling{.tile_bytes = tile(8), .spill_bytes = kNeverSpill});
  tilings.emplace_back(RowTiling{.tile_bytes = tile(16), .spill_bytes = largest / 2});
  tilings.emplace_back(RowTiling{.tile_bytes = tile(32), .spill_bytes = largest / 16});
  return tilings;
}

}  // namespace

/// The work as it is fused on one device. A cut between devices prevents very few fusions.
struct Estimator::FusedGraph {
  FusedGraph(const Graph& fused, std::span<const DeviceProfile> devices) : stages(fused.stages), graph(fused) {
    for (const DeviceProfile& device : devices) {
      std::vector<double>& seconds = block_seconds.emplace_back();
      for (const BlockGraph::Block& block : graph.blocks) {
        seconds.push_back(0);
        for (int op = block.first_op; op < block.end_op; ++op) seconds.back() += device.rates.seconds(fused.ops[op]);
      }
    }
  }

  std::vector<Stage> stages;
  BlockGraph graph;
  std::vector<std::vector<double>> block_seconds;  // By device and block.
};

/// What the stages outside the loops take with one tiling, scheduled and packed on one device.
struct Estimator::TiledGraph {
  std::vector<int64_t> activation_bytes;     // By stage.
  std::vector<std::vector<double>> seconds;  // By device and stage.
  int64_t host_bytes = 0;
};

/// One candidate: a FusedGraph whose blocks have devices. Here a device is an index into the members.
class Estimator::PlacedGraph {
 public:
  PlacedGraph(Estimator& estimator, std::span<const int> members, bool cfg_parallel, const PlanOptions& options)
      : estimator_(estimator),
        fused_(estimator.fused(cfg_parallel)),
        graph_(fused_.graph),
        members_(members),
        options_(options),
        loads_(members.size()) {
    for (const BlockGraph::Block& block : graph_.blocks) {
      device_of_.push_back(options.placement.site_of({.module = block.module, .branch = block.branch}).device);
    }
    assign_blocks();
    count_persistent_bytes();
    for (int stage = 0; stage < std::ssize(fused_.stages); ++stage) {
      if (!fused_.stages[stage].loops) continue;
      const LoopSimulation& loop =
          loops_.emplace_back(graph_, device_of_, stage, options.slots, options.placement.splits_branches);
      const std::vector<int64_t> bytes = loop.activation_bytes(members.size());
      for (size_t device = 0; device < bytes.size(); ++device) {
        loads_[device].budget.activation_bytes[stage] = bytes[device];
      }
    }
  }

  struct Shortfall {
    int64_t bytes = std::numeric_limits<int64_t>::min();
    /// Whether it is beyond the estimate's error, in a loop and elsewhere.
    bool in_loops = false, elsewhere = false;
  };

  /// Sets the activations outside the loops, and compares the needs with the limits.
  Shortfall use_tiling(const TiledGraph& tiled) {
    tiled_ = &tiled;
    Shortfall shortfall;
    for (size_t device = 0; device < loads_.size(); ++device) {
      DeviceLoad& load = loads_[device];
      if (load.is_idle()) continue;
      for (size_t stage = 0; stage < fused_.stages.size(); ++stage) {
        if (fused_.stages[stage].loops || load.compute_seconds[stage] == 0) continue;
        load.budget.activation_bytes[stage] = tiled.activation_bytes[stage];
      }
      const std::vector<int64_t> needs = min_arena_bytes(load.budget, load.weight_uses);
      const int64_t capacity = profile(device).limit_bytes - profile(device).capabilities.context_bytes;
      for (size_t stage = 0; stage < needs.size(); ++stage) {
        const int64_t missing = needs[stage] - capacity;
        shortfall.bytes = std::max(shortfall.bytes, missing);
        const double share = static_cast<double>(missing) / static_cast<double>(needs[stage]);
        const bool loops = fused_.stages[stage].loops;
        if (loops && share > kMemoryErrorInLoops) shortfall.in_loops = true;
        if (!loops && share > kMemoryErrorElsewhere) shortfall.elsewhere = true;
      }
      load.budget.capacity = std::max(capacity, std::ranges::max(needs));
    }
    return shortfall;
  }

  /// After `use_tiling`.
  Forecast forecast(bool every_count) {
    Forecast forecast{.seconds = std::vector<double>(options_.slots), .host_bytes = tiled_->host_bytes};
    int64_t streamed_bytes = 0;
    for (DeviceLoad& load : loads_) {
      if (load.is_idle()) continue;
      load.rings = plan_residency(load.budget, fused_.stages, load.weight_uses, options_.ring_weight_groups).rings;
      for (const WeightUse& use : load.weight_uses) {
        if (use.permanent) forecast.permanent_bytes += use.bytes;
        if (!use.address && fused_.stages[use.stages.front()].loops) streamed_bytes += use.bytes;
      }
    }
    forecast.streams = streamed_bytes > 0;
    count_loading_seconds(streamed_bytes);
    for (int images = every_count ? 1 : options_.slots; images <= options_.slots; ++images) {
      size_t loop = 0;
      for (size_t stage = 0; stage < fused_.stages.size(); ++stage) {
        forecast.seconds[images - 1] +=
            fused_.stages[stage].loops ? loop_seconds(stage, loop++, images) : stage_seconds(stage, images);
      }
    }
    return forecast;
  }

 private:
  /// What one device has to do and to hold. Vectors of numbers are by stage.
  struct DeviceLoad {
    std::vector<double> compute_seconds;
    /// Loading the weights that are not permanent. In a loop, only those that stay for all its steps.
    std::vector<double> loading_seconds;
    std::vector<WeightUse> weight_uses;
    std::vector<int> use_index;  // By weight group, into `weight_uses`.
    ArenaBudget budget;
    std::vector<ByteRange> rings;
    double streaming_rate = 1;

    bool is_idle() const { return std::ranges::max(compute_seconds) == 0; }
  };

  const DeviceProfile& profile(size_t device) const { return estimator_.devices_[members_[device]]; }

  bool rotates(size_t stage) const {
    return options_.placement.rotates_last_stage && stage + 1 == fused_.stages.size();
  }

  /// The device that runs a slot's share of a rotating stage, where the first slot's is `device`.
  size_t rotated(size_t device, int slot) const {
    const auto position = std::ranges::find(working_, device) - working_.begin();
    return working_[(position + slot) % working_.size()];
  }

  void assign_blocks() {
    for (size_t device = 0; device < loads_.size(); ++device) {
      const Capabilities& capabilities = profile(device).capabilities;
      loads_[device] = {.compute_seconds = std::vector<double>(fused_.stages.size()),
                        .loading_seconds = std::vector<double>(fused_.stages.size()),
                        .use_index = std::vector<int>(graph_.weight_groups.size(), -1),
                        .budget = {.page_bytes = std::max(capabilities.page_bytes, kAlignment),
                                   .fixed_bytes = capabilities.workspace_bytes,
                                   .activation_bytes = std::vector<int64_t>(fused_.stages.size())}};
      if (std::ranges::find(device_of_, device) != device_of_.end()) working_.push_back(device);
    }
    for (size_t block = 0; block < graph_.blocks.size(); ++block) {
      assign_block(block, device_of_[block]);
      if (!rotates(graph_.blocks[block].stage)) continue;
      for (int slot = 1; slot < std::min<int64_t>(options_.slots, std::ssize(working_)); ++slot) {
        assign_block(block, rotated(device_of_[block], slot));
      }
    }
  }

  void assign_block(size_t block, size_t device) {
    DeviceLoad& load = loads_[device];
    const int stage = graph_.blocks[block].stage;
    load.compute_seconds[stage] += fused_.block_seconds[members_[device]][block];
    for (const int group : graph_.blocks[block].weight_groups) {
      if (load.use_index[group] < 0) {
        load.use_index[group] = static_cast<int>(load.weight_uses.size());
        const BlockGraph::Weights& weights = graph_.weight_groups[group];
        load.weight_uses.push_back({.weight_group = group, .bytes = weights.bytes, .rows = weights.rows});
      }
      std::vector<int>& stages = load.weight_uses[load.use_index[group]].stages;
      if (stages.empty() || stages.back() != stage) stages.push_back(stage);
    }
  }

  /// A tensor that outlives its stage stays on its writer's device, and a constant one also on its readers'.
  void count_persistent_bytes() {
    std::vector<const BlockGraph::Edge*> last_counted(loads_.size());
    for (const BlockGraph::Edge& edge : graph_.edges) {
      if (!edge.persistent) continue;
      const auto count_on_device_of = [&](int block) {
        const int device = device_of_[block];
        if (last_counted[device] != &edge) loads_[device].budget.fixed_bytes += edge.bytes * options_.slots;
        last_counted[device] = &edge;
      };
      count_on_device_of(edge.last_writer);
      if (!fused_.stages[graph_.blocks[edge.last_writer].stage].loops) {
        std::ranges::for_each(edge.readers, count_on_device_of);
      }
    }
  }

  /// Weights that stream in a loop have first claim on the host's memory. What it cannot hold comes from the disk.
  void count_loading_seconds(int64_t streamed_bytes) {
    const HostProfile& host = estimator_.host_;
    const auto is_reloaded = [&](const WeightUse& use, int stage) {
      return !use.permanent && (use.address || !fused_.stages[stage].loops);
    };
    int64_t reloaded_bytes = 0;
    for (const DeviceLoad& load : loads_) {
      for (const WeightUse& use : load.weight_uses) {
        if (is_reloaded(use, use.stages.front())) reloaded_bytes += use.bytes;
      }
    }
    const int64_t ram_bytes = host.limit_bytes - tiled_->host_bytes;
    for (size_t device = 0; device < loads_.size(); ++device) {
      DeviceLoad& load = loads_[device];
      const double link = profile(device).rates.upload;
      const auto mean_rate = [&](int64_t bytes, int64_t room) {
        const double in_ram = std::clamp(static_cast<double>(room) / static_cast<double>(bytes + 1), 0.0, 1.0);
        return 1 / (in_ram / link + (1 - in_ram) / std::min(link, host.disk_rate));
      };
      load.streaming_rate = mean_rate(streamed_bytes, ram_bytes);
      const double reloading_rate = mean_rate(reloaded_bytes, ram_bytes - streamed_bytes);
      for (const WeightUse& use : load.weight_uses) {
        for (const int stage : use.stages) {
          if (is_reloaded(use, stage)) load.loading_seconds[stage] += static_cast<double>(use.bytes) / reloading_rate;
        }
      }
    }
  }

  double loop_seconds(size_t stage, size_t loop, int images) const {
    std::vector<LoopSimulation::Device> devices;
    double loading = 0;
    for (size_t index = 0; index < loads_.size(); ++index) {
      const DeviceLoad& load = loads_[index];
      LoopSimulation::Device& device = devices.emplace_back();
      if (load.is_idle()) continue;
      device = {.block_seconds = fused_.block_seconds[members_[index]],
                .upload_rate = profile(index).rates.upload,
                .download_rate = profile(index).rates.download,
                .weight_rate = load.streaming_rate,
                .ring_bytes = load.rings[stage].size(),
                .streams = std::vector<char>(graph_.weight_groups.size())};
      for (const WeightUse& use : load.weight_uses) device.streams[use.weight_group] = static_cast<char>(!use.address);
      loading = std::max(loading, load.loading_seconds[stage]);
    }
    return loading + loops_[loop].seconds(devices, images, estimator_.work_.model_calls[loop]);
  }

  /// A stage outside the loops is a small part of the time, so a formula does: each device takes as long as the slower
  /// of its compute and its loading, and images follow each other through the devices.
  double stage_seconds(size_t stage, int images) const {
    std::vector<double> busy(loads_.size());
    double compute_in_series = 0;
    for (size_t device = 0; device < loads_.size(); ++device) {
      double compute = loads_[device].compute_seconds[stage];
      if (compute > 0 && fused_.stages[stage].single_device) compute = tiled_->seconds[members_[device]][stage];
      busy[device] = std::max(compute, loads_[device].loading_seconds[stage]);
      compute_in_series += compute;
    }
    if (rotates(stage)) {
      std::vector<double> total(loads_.size());
      for (int slot = 0; slot < images; ++slot) {
        const size_t device = rotated(device_of_.back(), slot);
        total[device] += busy[device];
      }
      return std::ranges::max(total);
    }
    const double slowest = std::ranges::max(busy);
    const double first_image = options_.placement.splits_branches ? slowest : std::max(slowest, compute_in_series);
    return first_image + (images - 1) * slowest;
  }

  Estimator& estimator_;
  const FusedGraph& fused_;
  const BlockGraph& graph_;
  std::span<const int> members_;
  const PlanOptions& options_;
  const TiledGraph* tiled_ = nullptr;
  std::vector<int> device_of_;   // By block.
  std::vector<size_t> working_;  // The devices that have a block.
  std::vector<DeviceLoad> loads_;
  std::vector<LoopSimulation> loops_;
};

Estimator::Estimator(const Workload& work, std::span<const DeviceProfile> devices, const HostProfile& host)
    : work_(work), devices_(devices), host_(host), tilings_(tilings_for(work.graph(false))), tiled_(tilings_.size()) {}

Estimator::~Estimator() = default;

const Estimator::FusedGraph& Estimator::fused(bool cfg_parallel) {
  std::unique_ptr<FusedGraph>& entry = fused_[cfg_parallel ? 1 : 0];
  if (!entry) entry = std::make_unique<FusedGraph>(fuse_and_tile(work_.graph(cfg_parallel), devices_, {}), devices_);
  return *entry;
}

const Estimator::TiledGraph& Estimator::tiled(size_t tiling) {
  if (tiled_[tiling]) return *tiled_[tiling];
  const Graph graph = fuse_and_tile(work_.graph(false), devices_, {.tiling = tilings_[tiling]});
  OpSchedule schedule = make_op_schedule(graph, {}, devices_.first(1), 1);
  const ArenaBudget host = pack_memory_space(schedule, kHost);
  TiledGraph result{.activation_bytes = pack_memory_space(schedule, 0).activation_bytes,
                    .host_bytes = host.fixed_bytes + std::ranges::max(host.activation_bytes)};
  for (const DeviceProfile& device : devices_) {
    std::vector<double>& seconds = result.seconds.emplace_back(graph.stages.size());
    for (size_t stage = 0; stage < graph.stages.size(); ++stage) {
      if (!graph.stages[stage].single_device) continue;
      // Spilled tiles travel both ways while others are computed.
      double compute = 0;
      double upload = 0;
      double download = 0;
      for (const ScheduledOp& op : schedule.stages[stage]) {
        if (op.action == Action::Run) {
          compute += device.rates.seconds(graph.ops[op.op]);
        } else if (schedule.allocations[op.output.allocation].memory_space == kHost) {
          download += static_cast<double>(op.bytes) / device.rates.download;
        } else {
          upload += static_cast<double>(op.bytes) / device.rates.upload;
        }
      }
      seconds[stage] = std::max({compute, upload, download});
    }
  }
  tiled_[tiling] = std::make_unique<TiledGraph>(std::move(result));
  return *tiled_[tiling];
}

size_t Estimator::finest_tiling_for_host() {
  size_t tiling = tilings_.size() - 1;
  while (tiling > 0 && tiled(tiling).host_bytes > host_.limit_bytes) --tiling;
  return tiling;
}

std::optional<Estimator::Estimate> Estimator::estimate(std::span<const int> members, bool cfg_parallel,
                                                       const PlanOptions& options, bool every_count) {
  PlacedGraph placed(*this, members, cfg_parallel, options);
  for (size_t tiling = 0; tiling < tilings_.size(); ++tiling) {
    const PlacedGraph::Shortfall shortfall = placed.use_tiling(tiled(tiling));
    if (shortfall.in_loops || tiled(tiling).host_bytes > host_.limit_bytes) break;
    if (!shortfall.elsewhere) return Estimate{placed.forecast(every_count), tiling};
  }
  return std::nullopt;
}

int64_t Estimator::shortfall(std::span<const int> members, bool cfg_parallel, const PlanOptions& options,
                             size_t tiling) {
  return PlacedGraph(*this, members, cfg_parallel, options).use_tiling(tiled(tiling)).bytes;
}

}  // namespace tandem
