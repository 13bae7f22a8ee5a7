// What each block of a graph takes when devices share its rows, by formula. It lets the search rank meshes without
// splitting the graph for each.
#pragma once

#include <span>

#include "graph/passes.h"
#include "plan/profile.h"
#include "plan/search/block_graph.h"

namespace tandem {

class BandCosts {
 public:
  /// `devices` must outlive it.
  BandCosts(const Graph& fused, const BlockGraph& graph, std::span<const DeviceProfile> devices);

  /// The devices of one site, and what they have to share with others.
  struct Sharing {
    /// Indices into the devices.
    std::span<const int> members;
    std::span<const double> speeds;
    Gathering gathering = Gathering::Keys;
    /// The other CFG branch computes on the same devices during each exchange.
    bool alternates_branches = false;
    const HostRates& host;
    /// The sites that share the host's links, this one included.
    int sites = 1;
  };

  bool is_split(size_t block) const { return blocks_[block].level.height > 0; }
  /// Of the block on one device.
  std::span<const double> whole_seconds(int device) const { return whole_seconds_[device]; }
  /// Until the slowest band is done, exchanges included.
  double seconds(size_t block, const Sharing& sharing) const;
  /// What every band holds of the whole image during the block's attention.
  int64_t gathered_bytes(size_t block) const { return blocks_[block].key_bytes + blocks_[block].token_bytes; }

 private:
  struct Block {
    /// Of its smallest image. Its height is zero if it is not split.
    Level level;
    /// The exchanges of halos and statistics, and the bytes of one row of each halo.
    int small_exchanges = 0;
    int64_t halo_bytes = 0;
    /// Of the whole image, in its self-attention: the keys and values, and the tokens that they are made from.
    /// A sequence's keys are always sent, and it has none of the latter.
    int64_t key_bytes = 0, token_bytes = 0;
  };
  /// Of a block on a device.
  struct Seconds {
    /// For an eighth of the rows. From there to all of them, time is taken to be linear.
    double narrow_band = 0;
    /// Projecting the whole image to queries, keys and values.
    double projections = 0;
    /// What is computed between the keys and values and the attention, for the whole image.
    double after_keys = 0;
  };

  std::span<const DeviceProfile> devices_;
  std::vector<Block> blocks_;
  std::vector<std::vector<double>> whole_seconds_;  // By device and block, as is the next.
  std::vector<std::vector<Seconds>> seconds_;
};

}  // namespace tandem
