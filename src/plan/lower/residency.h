// Decides which weights stay on one device, and which stream through a ring buffer. Its arena is laid out as
//
//   | held weights, most wanted first ->        <- a stage's ring | its activations | persistent tensors | workspace |
//
// The middle part belongs to one stage at a time. Where a stage's part reaches into the held weights, they are loaded
// again when next needed: that is how the decoder borrows the denoiser's memory.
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
  /// The most rows that any of its weights multiplies: the compute that can hide the loading of each byte.
  int64_t rows = 1;
  bool must_stream = false;

  /// Empty where it streams.
  std::optional<int64_t> address;
  /// Whether it is held and no stage ever takes its memory.
  bool permanent = false;
};

struct ArenaBudget {
  /// The largest arena allowed, and the step in which it grows.
  int64_t capacity = 0;
  int64_t page_bytes = 1;
  /// Persistent tensors and the workspace.
  int64_t fixed_bytes = 0;
  /// By stage.
  std::vector<int64_t> activation_bytes;
};

struct Residency {
  int64_t arena_bytes = 0;
  /// By stage: the ring that streamed weights pass through, which ends where the activations begin.
  std::vector<ByteRange> rings;
};

/// The smallest arena for each stage, with every weight streamed.
std::vector<int64_t> min_arena_bytes(const ArenaBudget& budget, std::span<const WeightUse> weight_uses);

/// The budget must allow `min_arena_bytes`. A loop's ring holds `ring_weight_groups` of its largest weight group, if
/// there is room.
Residency plan_residency(const ArenaBudget& budget, std::span<const Stage> stages, std::span<WeightUse> weight_uses,
                         int ring_weight_groups);

}  // namespace tandem
