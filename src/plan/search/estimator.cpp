#include "plan/search/estimator.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <ranges>
#include <utility>

#include "base/bytes.h"
#include "plan/lower/packing.h"
#include "plan/search/band_costs.h"
#include "plan/search/loop_simulation.h"

namespace tandem {
namespace {

/// Kernels index an image with 32 bits.
constexpr int64_t kMaxWholeImageBytes = 2 * kGiB;
constexpr int64_t kMaxTileBytes = 512 * kMiB;
constexpr int64_t kNeverSpill = std::numeric_limits<int64_t>::max();
/// A convolution has a tile of its input and one of its output.
constexpr int64_t kTilesAtOnce = 2;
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
  FusedGraph(const Graph& fused, std::span<const DeviceProfile> devices)
      : stages(fused.stages), graph(fused), costs(fused, graph, devices) {}

  std::vector<Stage> stages;
  BlockGraph graph;
  BandCosts costs;
};

/// What the stages outside the loops take with one tiling, scheduled and packed on one device.
struct Estimator::TiledGraph {
  std::vector<int64_t> activation_bytes;     // By stage.
  std::vector<std::vector<double>> seconds;  // By device and stage.
  int64_t host_bytes = 0;
  int64_t tile_bytes = 0;
};

/// One candidate: a FusedGraph whose blocks have sites. Here a device is an index into the members, and a site is one
/// device, or several that share rows.
class Estimator::PlacedGraph {
 public:
  PlacedGraph(Estimator& estimator, std::span<const int> members, bool cfg_parallel, const PlanOptions& options)
      : estimator_(estimator),
        fused_(estimator.fused(cfg_parallel)),
        graph_(fused_.graph),
        members_(members),
        options_(options),
        rows_(options.placement.rows),
        bands_(options.placement.bands()),
        sites_(members.size() / bands_),
        loads_(members.size()) {
    for (const BlockGraph::Block& block : graph_.blocks) {
      site_of_.push_back(options.placement.site_of({.module = block.module, .branch = block.branch}).device);
    }
    if (rows_) time_blocks_in_bands();
    assign_blocks();
    count_persistent_bytes();
    for (int stage = 0; stage < std::ssize(fused_.stages); ++stage) {
      if (fused_.stages[stage].loops) add_loop(stage);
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
        load.budget.activation_bytes[stage] = tiled_bytes(tiled, device, stage);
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
        if (!use.permanent) forecast.reloads = true;
        if (!use.address && fused_.stages[use.stages.front()].loops) streamed_bytes += use.bytes;
      }
    }
    forecast.streams = streamed_bytes > 0;
    count_loading_seconds(streamed_bytes);
    const std::vector<int>& model_calls = estimator_.work_.model_calls;
    const int all_calls = std::accumulate(model_calls.begin(), model_calls.end(), 0);
    forecast.shared_link_seconds = all_calls * step_link_seconds_;
    forecast.disk_seconds = all_calls * step_disk_seconds_;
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

  /// The devices that share the rows of a site's blocks in a stage.
  std::ranges::iota_view<size_t, size_t> bands_of(size_t site, size_t stage) const {
    if (rows_ && fused_.stages[stage].single_site) return {0, loads_.size()};
    return {site * bands_, (site + 1) * bands_};
  }

  double share_of(size_t device, size_t stage) const {
    if (!rows_) return 1;
    double all_speeds = 0;
    for (const size_t band : bands_of(device / bands_, stage)) all_speeds += rows_->speeds[band];
    return rows_->speeds[device] / all_speeds;
  }

  /// A device's share of activations that take `bytes` on one device.
  int64_t part_of(int64_t bytes, size_t device, size_t stage) const {
    return std::llround(static_cast<double>(bytes) * share_of(device, stage));
  }

  /// A band has its part of the images that are kept, but tiles are as large on every band, and so is what it gathers.
  int64_t tiled_bytes(const TiledGraph& tiled, size_t device, size_t stage) const {
    const int64_t whole = tiled.activation_bytes[stage];
    if (!rows_) return whole;
    const int64_t in_tiles = std::min(whole, kTilesAtOnce * tiled.tile_bytes);
    const int64_t gathered = gathered_bytes(stage);
    return std::max(in_tiles + part_of(whole - in_tiles, device, stage), gathered + part_of(gathered, device, stage));
  }

  int64_t gathered_bytes(size_t stage) const {
    int64_t bytes = 0;
    for (int block = graph_.stage_starts[stage]; block < graph_.stage_starts[stage + 1]; ++block) {
      bytes = std::max(bytes, fused_.costs.gathered_bytes(block));
    }
    return bytes;
  }

  bool alternates_branches() const {
    return rows_ && sites_ == 1 && std::ranges::count(graph_.blocks, 1, &BlockGraph::Block::branch) > 0;
  }

  void time_blocks_in_bands() {
    const bool alternates = alternates_branches();
    for (size_t block = 0; block < graph_.blocks.size(); ++block) {
      const int stage = graph_.blocks[block].stage;
      const auto bands = bands_of(site_of_[block], stage);
      band_seconds_.push_back(fused_.costs.seconds(
          block, {.members = members_.subspan(bands.front(), bands.size()),
                  .speeds = std::span(rows_->speeds).subspan(bands.front(), bands.size()),
                  .gathering = fused_.stages[stage].single_site ? Gathering::Inputs : rows_->gathering,
                  .alternates_branches = alternates && fused_.stages[stage].loops,
                  .host = estimator_.host_.rates,
                  .sites = static_cast<int>(loads_.size() / bands.size())}));
    }
  }

  std::span<const double> block_seconds(size_t device) const {
    return rows_ ? std::span(band_seconds_) : fused_.costs.whole_seconds(members_[device]);
  }

  void add_loop(int stage) {
    LoopSimulation::Turns turns = LoopSimulation::Turns::Never;
    if (options_.placement.splits_branches) turns = LoopSimulation::Turns::AfterManyOps;
    if (slots_share_weights() || alternates_branches()) turns = LoopSimulation::Turns::AfterEachBlock;
    const std::vector<int64_t> bytes =
        loops_.emplace_back(graph_, site_of_, stage, options_.slots, turns).activation_bytes(sites_);
    const int64_t gathered = bands_ == 1 ? 0 : gathered_bytes(stage) * (alternates_branches() ? 2 : 1);
    for (size_t device = 0; device < loads_.size(); ++device) {
      loads_[device].budget.activation_bytes[stage] = part_of(bytes[device / bands_], device, stage) + gathered;
    }
  }

  bool slots_share_weights() const { return loads_.size() == 1 && options_.slots > 1; }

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
      if (std::ranges::find(site_of_, device) != site_of_.end()) working_.push_back(device);
    }
    for (size_t block = 0; block < graph_.blocks.size(); ++block) {
      const BlockGraph::Block& each = graph_.blocks[block];
      const auto bands = bands_of(site_of_[block], each.stage);
      if (!rows_ || fused_.stages[each.stage].loops || fused_.costs.is_split(block)) {
        for (const size_t device : bands) assign_block(block, device);
      } else {
        assign_block(block, static_cast<size_t>(site_of_[block]) * bands_ + rows_->band_for(each.module));
      }
      if (!rotates(graph_.blocks[block].stage)) continue;
      for (int slot = 1; slot < std::min<int64_t>(options_.slots, std::ssize(working_)); ++slot) {
        assign_block(block, rotated(site_of_[block], slot));
      }
    }
  }

  void assign_block(size_t block, size_t device) {
    DeviceLoad& load = loads_[device];
    const int stage = graph_.blocks[block].stage;
    load.compute_seconds[stage] += block_seconds(device)[block];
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
        const size_t site = site_of_[block];
        if (std::exchange(last_counted[site], &edge) == &edge) return;
        for (size_t device = site * bands_; device < (site + 1) * bands_; ++device) {
          loads_[device].budget.fixed_bytes += edge.bytes * options_.slots;
        }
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
    step_link_seconds_ = static_cast<double>(streamed_bytes) / host.rates.upload;
    // Devices that stream the same weights share one copy in memory, but each reads the disk for itself.
    const int64_t copies = bands_ * (options_.placement.splits_branches ? 2 : 1);
    streamed_bytes /= copies;
    step_disk_seconds_ =
        static_cast<double>(copies * std::max<int64_t>(0, streamed_bytes - ram_bytes)) / host.disk_rate;
    for (size_t device = 0; device < loads_.size(); ++device) {
      DeviceLoad& load = loads_[device];
      const double link = profile(device).rates.upload;
      const auto mean_rate = [&](int64_t bytes, int64_t room) {
        const double in_ram = std::clamp(static_cast<double>(room) / static_cast<double>(bytes + 1), 0.0, 1.0);
        const double pinned = std::min(in_ram, static_cast<double>(host.pinned_bytes) / static_cast<double>(bytes + 1));
        return 1 / (pinned / link + (in_ram - pinned) / std::min(link, kBounceRate) +
                    (1 - in_ram) / std::min(link, host.disk_rate));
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
    for (size_t site = 0; site < sites_; ++site) {
      // The band that streams most sets the pace.
      const size_t index = std::ranges::max(bands_of(site, stage), {}, [&](size_t band) {
        return std::ranges::count_if(loads_[band].weight_uses, [](const WeightUse& use) { return !use.address; });
      });
      const DeviceLoad& load = loads_[index];
      LoopSimulation::Device& device = devices.emplace_back();
      if (load.is_idle()) continue;
      device = {.block_seconds = block_seconds(index),
                .upload_rate = profile(index).rates.upload,
                .download_rate = profile(index).rates.download,
                .weight_rate = load.streaming_rate,
                .ring_bytes = load.rings[stage].size(),
                .streams = std::vector<char>(graph_.weight_groups.size())};
      for (const WeightUse& use : load.weight_uses) device.streams[use.weight_group] = static_cast<char>(!use.address);
      loading = std::max(loading, load.loading_seconds[stage]);
    }
    const int model_calls = estimator_.work_.model_calls[loop];
    return loading + std::max(loops_[loop].seconds(devices, images, model_calls),
                              model_calls * std::max(step_link_seconds_, step_disk_seconds_));
  }

  /// A stage outside the loops is a small part of the time, so a formula does: each device takes as long as the slower
  /// of its compute and its loading, and images follow each other through the devices.
  double stage_seconds(size_t stage, int images) const {
    std::vector<double> busy(loads_.size());
    double compute_in_series = 0;
    for (size_t device = 0; device < loads_.size(); ++device) {
      double compute = loads_[device].compute_seconds[stage];
      if (compute > 0 && fused_.stages[stage].single_site) {
        const double tiled = tiled_->seconds[members_[device]][stage];
        compute = rows_ ? std::max(compute, tiled * share_of(device, stage)) : tiled;
      }
      busy[device] = std::max(compute, loads_[device].loading_seconds[stage]);
      compute_in_series += compute;
    }
    if (rotates(stage)) {
      std::vector<double> total(loads_.size());
      for (int slot = 0; slot < images; ++slot) {
        const size_t device = rotated(site_of_.back(), slot);
        total[device] += busy[device];
      }
      return std::ranges::max(total);
    }
    const double slowest = std::ranges::max(busy);
    if (slots_share_weights() && !fused_.stages[stage].single_site)
      return std::max(slowest, images * compute_in_series);
    const bool is_side_by_side = options_.placement.splits_branches || (rows_ && fused_.stages[stage].single_site);
    const double first_image = is_side_by_side ? slowest : std::max(slowest, compute_in_series);
    return first_image + (images - 1) * slowest;
  }

  Estimator& estimator_;
  const FusedGraph& fused_;
  const BlockGraph& graph_;
  std::span<const int> members_;
  const PlanOptions& options_;
  const TiledGraph* tiled_ = nullptr;
  const std::optional<RowPlacement>& rows_;
  size_t bands_, sites_;
  std::vector<int> site_of_;          // By block.
  std::vector<double> band_seconds_;  // By block, where rows are split.
  double step_link_seconds_ = 0, step_disk_seconds_ = 0;
  std::vector<size_t> working_;  // The devices that have a block.
  std::vector<DeviceLoad> loads_;
  std::vector<LoopSimulation> loops_;
};

Estimator::Estimator(const Workload& work, std::span<const DeviceProfile> devices, const HostProfile& host)
    : work_(work), devices_(devices), host_(host), tilings_(tilings_for(work.graph(false))), tiled_(tilings_.size()) {}

Estimator::~Estimator() = default;

const Estimator::FusedGraph& Estimator::fused(bool cfg_parallel) {
  std::unique_ptr<FusedGraph>& entry = fused_[cfg_parallel ? 1 : 0];
  if (!entry) entry = std::make_unique<FusedGraph>(fused_for(work_.graph(cfg_parallel), devices_, {}), devices_);
  return *entry;
}

const Estimator::TiledGraph& Estimator::tiled(size_t tiling) {
  if (tiled_[tiling]) return *tiled_[tiling];
  Graph graph = fused_for(work_.graph(false), devices_, {});
  split_rows(graph, {tilings_[tiling]});
  OpSchedule schedule = make_op_schedule(graph, {}, devices_.first(1), 1);
  const ArenaBudget host = pack_memory_space(schedule, kHost);
  TiledGraph result{.activation_bytes = pack_memory_space(schedule, 0).activation_bytes,
                    .host_bytes = host.fixed_bytes + std::ranges::max(host.activation_bytes),
                    .tile_bytes = tilings_[tiling].value_or(RowTiling()).tile_bytes};
  for (const DeviceProfile& device : devices_) {
    std::vector<double>& seconds = result.seconds.emplace_back(graph.stages.size());
    for (size_t stage = 0; stage < graph.stages.size(); ++stage) {
      if (!graph.stages[stage].single_site) continue;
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
