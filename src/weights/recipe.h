// How one weight of a graph is made from a checkpoint: read, stacked, turned channels-last and cast. It always starts
// from the files, and holds no data itself.
#pragma once

#include <vector>

#include "graph/graph.h"
#include "weights/weight_set.h"

namespace tandem {

class Recipe {
 public:
  /// Throws an InputError where the checkpoint lacks a tensor, or has it in another shape or an unusable type.
  static void check(const WeightSet& weights, const Tensor& weight);

  /// Checks it too.
  Recipe(const WeightSet& weights, const Tensor& weight);

  int64_t bytes() const { return source_bytes_ * std::ssize(sources_); }
  /// Whether the files hold the very bytes, so that making them is only reading.
  bool verbatim() const;
  /// Writes a part of the weight, of whole elements, to `target`. Threads may call it at once.
  void make(const ByteRange& part, std::byte* target) const;

 private:
  void make_from(const StoredTensor& source, const ByteRange& part, std::byte* target) const;

  std::vector<StoredTensor> sources_;
  DType dtype_;
  int64_t source_bytes_;  // Of each, once made.
  int64_t taps_;          // Height times width of a filter, else 1.
  int64_t row_elements_;
};

}  // namespace tandem
