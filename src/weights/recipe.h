// How one weight of a graph is made from a checkpoint: read, merged with LoRAs, stacked, turned channels-last, and
// cast or quantised. It always starts from the files, so nothing is ever unmerged, and it holds no data itself.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "weights/weight_set.h"

namespace tandem {

class LoraMerge;

class Recipe {
 public:
  /// Throws an InputError where the checkpoint lacks a tensor, or has it in another shape or an unusable type.
  static void check(const WeightSet& weights, const Tensor& weight);

  /// Checks it too.
  Recipe(const WeightSet& weights, const Tensor& weight);

  int64_t bytes() const { return source_bytes_ * std::ssize(sources_); }
  /// Whether the files hold the very bytes, so that making them is only reading.
  bool verbatim() const;
  /// Equal for recipes that make the same bytes from the same files.
  const std::string& identity() const { return identity_; }

  /// Worth calling before several threads call `make`: some LoRAs need a pass over the whole weight first.
  void prepare() const;
  /// Writes a part of the weight, of whole elements, to `target`. Threads may call it at once.
  void make(const ByteRange& part, std::byte* target) const;

 private:
  struct Source {
    StoredTensor tensor;
    std::shared_ptr<const LoraMerge> merge;  // Null where no LoRA touches it.
    MatrixPart part;                         // Of it as a matrix, with a row for each index of its first axis.
    int64_t stored_columns = 0;

    /// Calls `take(row, values)` for some rows of the part, in fp32.
    void each_row(int64_t first, int64_t end, const std::function<void(int64_t, std::span<const float>)>& take) const;
  };

  /// For a matrix that no LoRA touches.
  void read_from(const Source& source, const ByteRange& part, std::byte* target) const;
  void make_from(const Source& source, const ByteRange& part, std::byte* target) const;
  /// For rows that are folded, scaled or quantised, which only whole ones in fp32 can be, and for parts under a LoRA.
  void make_by_rows(int index, const ByteRange& part, std::byte* target) const;

  std::vector<Source> sources_;
  std::string identity_;
  DType dtype_;
  int64_t source_bytes_;  // Of each source tensor, after conversion.
  int64_t taps_;          // Height times width of a filter, else 1.
  int64_t row_elements_;  // As taken.
  int64_t row_bytes_;     // After conversion.
  bool phases_;
  float factor_;
};

}  // namespace tandem
