#include "plan/search/band_costs.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "graph/rows.h"
#include "plan/lower/codegen.h"

namespace tandem {
namespace {

constexpr double kNarrowShare = 1.0 / 8;
/// The copies that a band waits for, one after another: its own on the way out, and then the others' on the way in.
constexpr int kCopiesForHalos = 3, kCopiesForKeys = 3;
/// On a link that they share, a band waits for about this part of all the bands' copies.
constexpr double kLinkQueue = 0.6;

}  // namespace

BandCosts::BandCosts(const Graph& fused, const BlockGraph& graph, std::span<const DeviceProfile> devices)
    : devices_(devices),
      blocks_(graph.blocks.size()),
      whole_seconds_(devices.size(), std::vector<double>(graph.blocks.size())),
      seconds_(devices.size(), std::vector<Seconds>(graph.blocks.size())) {
  const Uses uses(fused);
  const std::vector<int64_t> heights = split_heights(fused);
  const std::vector<TokenSpan> spans = token_spans(fused);
  const auto levels = levels_of(fused, heights);
  // A sequence's bands end where tiles do, so the tile that an exact eighth would leave half empty does not count.
  std::vector<Rates> sequence_rates;
  for (const DeviceProfile& device : devices) sequence_rates.emplace_back(device.rates).least_rows = 0;
  for (size_t index = 0; index < blocks_.size(); ++index) {
    Block& block = blocks_[index];
    int norms = 0;
    int convolutions = 0;
    for (int i = graph.blocks[index].first_op; i < graph.blocks[index].end_op; ++i) {
      const Op& op = fused.ops[i];
      const bool is_split = heights[i] > 0 || op.kind == OpKind::GroupStats;
      for (size_t device = 0; device < devices.size(); ++device) {
        const double whole = devices[device].rates.seconds(op);
        whole_seconds_[device][index] += whole;
        const Rates& rates = spans[i].total > 0 ? sequence_rates[device] : devices[device].rates;
        seconds_[device][index].narrow_band += is_split ? rates.seconds(op, kNarrowShare) : whole;
      }
      if (heights[i] == 0) continue;
      const int64_t height = spans[i].total > 0 ? spans[i].total : heights[i];
      if (block.level.height == 0 || height < block.level.height) block.level = levels.at({op.stage, height});
      if (op.kind == OpKind::GroupNorm) ++norms;
      if (op.kind == OpKind::Conv) {
        ++convolutions;
        block.halo_bytes += op.inputs[kInput].range().size() / op.inputs[kInput].shape[kRowAxis];
      }
      const int projection = op.kind == OpKind::Attention ? uses[op.inputs[1]].writer : -1;
      if (projection < 0 || heights[projection] == 0) continue;
      block.key_bytes += 2 * op.inputs[1].shape.elements() * size_of(op.inputs[1].dtype);
      if (spans[i].total == 0) block.token_bytes += fused.ops[projection].inputs[kInput].range().size();
      for (size_t device = 0; device < devices.size(); ++device) {
        Seconds& seconds = seconds_[device][index];
        const Rates& rates = devices[device].rates;
        if (spans[i].total == 0) {
          seconds.projections += rates.seconds(fused.ops[projection]);
          seconds.after_keys += rates.seconds(fused.ops[projection]) / 3;
          continue;
        }
        for (int between = projection + 1; between < i; ++between)
          seconds.after_keys += rates.seconds(fused.ops[between]);
      }
    }
    block.small_exchanges = std::max(norms, convolutions);
  }
}

double BandCosts::seconds(size_t index, const Sharing& sharing) const {
  const Block& block = blocks_[index];
  if (block.level.height == 0 || sharing.members.size() == 1) return whole_seconds_[sharing.members.front()][index];
  const bool sends_keys = sharing.gathering == Gathering::Keys || block.token_bytes == 0;
  const auto gathered = static_cast<double>(sends_keys ? block.key_bytes : block.token_bytes);
  const auto halos = static_cast<double>(2 * block.halo_bytes);
  const std::vector<RowRange> bands = block.level.bands(sharing.speeds, sharing.gathering);

  const double all_downloads = gathered / sharing.host.download;
  const double all_uploads = gathered * static_cast<double>(bands.size() - 1) / sharing.host.upload;
  const int copies = kCopiesForHalos * block.small_exchanges + (gathered > 0 ? kCopiesForKeys : 0);
  const int segments = block.small_exchanges + (gathered > 0 ? 2 : 0);
  double slowest_compute = 0;
  // Of the two bands that take longest from receiving the others' rows to having sent their own, and received again.
  std::array<double, 2> longest_turns{};
  for (size_t band = 0; band < bands.size(); ++band) {
    const int device = sharing.members[band];
    const Rates& rates = devices_[device].rates;
    const double share = static_cast<double>(bands[band].size()) / static_cast<double>(block.level.height);
    const auto [narrow, projections, after_keys] = seconds_[device][index];
    double compute = narrow + (whole_seconds_[device][index] - narrow) * (share - kNarrowShare) / (1 - kNarrowShare);
    if (!sends_keys) compute += (1 - share) * projections * 2 / 3;
    compute += segments * kInstructionSeconds;
    slowest_compute = std::max(slowest_compute, compute);

    const double exchange = std::max(kLinkQueue * all_downloads, (gathered * share + halos) / rates.download) +
                            std::max(kLinkQueue * all_uploads, (gathered * (1 - share) + halos) / rates.upload) +
                            copies * rates.copy_seconds;
    const double others = (1 - share) * static_cast<double>(block.level.height * block.level.width);
    const double parts = std::min<double>(
        kMaxGatheredParts, std::max(static_cast<double>(bands.size() - 1), std::floor(others / kMinGatheredTokens)));
    // Of the others' tokens, only the last part to arrive is projected after the exchange.
    const double early_parts = 1 - 1 / std::max(1.0, parts);
    const double compute_during_gather =
        sends_keys ? after_keys * share : projections * (share + (1 - share) * early_parts * 2 / 3);
    const double turn = compute + exchange - compute_during_gather;
    longest_turns = {std::max(longest_turns[0], turn), std::clamp(turn, longest_turns[1], longest_turns[0])};
  }
  // Bands wait for each other, so a slow band's exchange overlaps a quick one's wait.
  const double turn = (longest_turns[0] + longest_turns[1]) / 2;
  return std::max({slowest_compute, sharing.alternates_branches ? turn / 2 : turn, sharing.sites * all_uploads});
}

}  // namespace tandem
