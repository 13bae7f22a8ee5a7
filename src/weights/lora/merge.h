// One tensor of a checkpoint with its patches merged in, in fp32, made a few rows at a time and never kept.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "weights/lora/change.h"
#include "weights/weight_set.h"

namespace tandem {

/// A row's values depend on neither the rows asked for with it nor the thread. Threads may use it at once.
class LoraMerge {
 public:
  using Take = std::function<void(int64_t first_row, std::span<const float> rows)>;

  LoraMerge(StoredTensor base, std::vector<ScaledPatch> patches);

  /// Runs the passes that need the whole tensor, once, on several threads. Otherwise the first `make` runs them, while
  /// other threads wait.
  void prepare() const;
  /// Hands over these rows, in order, in blocks that stay in the cache.
  void make(int64_t first_row, int64_t rows, const Take& take) const;

 private:
  using Changes = std::vector<LoraChange>;

  std::shared_ptr<const Changes> changes() const;
  /// Returns a block with the first `count` patches merged in. It is valid until this thread's next call.
  std::span<float> merge(const Changes& changes, size_t count, int64_t first_row, int64_t rows) const;
  void merge_dora(const LoraChange& change, size_t index, int64_t first_row, std::span<float> block) const;
  std::vector<float> measure_inputs(const Changes& changes, size_t index) const;
  /// Over all the parts, as the checkpoint has them: what other LoRAs do to the other parts is not known here.
  static std::vector<float> measure_fused_inputs(LoraPatch patch);

  StoredTensor base_;
  std::vector<ScaledPatch> patches_;
  int64_t columns_;
  int64_t block_rows_;

  /// Shared by the threads at work on this tensor, and freed when the last is done.
  mutable std::weak_ptr<const Changes> changes_;
  mutable std::mutex loading_;
  /// By patch, for a DoRA over inputs: what each column is multiplied by.
  mutable std::vector<std::vector<float>> input_factors_;
  mutable bool prepared_ = false;
  mutable std::mutex preparing_;
};

}  // namespace tandem
