// Decides which weights one device holds, and which pass through it. Its arena is laid out as
//
//   | held weights, most wanted first ->        <- a stage's ring | its activations | lasting tensors | workspace |
//
// The middle part belongs to one stage at a time. Where a stage's part reaches into the held weights, they are fetched
// again when next needed: that is how the decoder borrows the UNet's memory.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "plan/plan.h"

namespace tandem {

/// A weight group as one device uses it.
struct WeightUse {
  int weight_group = 0;
  int64_t bytes = 0;
  std::vector<int> stages;
  /// The most rows that any of its weights multiplies: the compute that can hide the fetch of each byte.
  int64_t rows = 1;
  bool must_stream = false;

  /// Set where it is held.
  std::optional<int64_t> address;
  /// Whether it is held and no stage ever takes its memory.
  bool permanent = false;
};

struct ArenaBudget {
  /// The largest arena allowed, and the step in which it grows.
  int64_t capacity = 0;
  int64_t page_bytes = 1;
  /// Lasting tensors and the workspace.
  int64_t fixed_bytes = 0;
  /// By stage.
  std::vector<int64_t> activation_bytes;
};

struct Residency {
  int64_t arena_bytes = 0;
  /// By stage: the ring that streamed weights pass through, which ends where the activations begin.
  std::vector<ByteRange> rings;
};

/// The least arena for each stage, with every weight streamed.
std::vector<int64_t> least_arena(const ArenaBudget& space, std::span<const WeightUse> weight_uses);

/// The space must allow `least_arena`. A loop's ring holds `ring_weight_groups` of its largest weight group, if there
/// is room.
Residency plan_residency(const ArenaBudget& space, std::span<const Stage> stages, std::span<WeightUse> weight_uses,
                         int ring_weight_groups);

}  // namespace tandem
