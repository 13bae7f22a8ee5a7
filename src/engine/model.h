// A checkpoint made ready for some devices: its configs, tokenizers and precisions, and the graphs that follow.
#pragma once

#include <optional>

#include "base/lru_cache.h"
#include "engine/hardware.h"
#include "pipeline/image_job.h"
#include "plan/planner.h"

namespace tandem {

/// Empty for the default.
std::optional<DType> parse_precision(std::string_view name);

class Model {
 public:
  /// Checks every tensor that the pipeline needs against the configs, unless the weights are not needed.
  Model(const CheckpointOptions& options, std::optional<DType> precision, const Hardware& hardware);

  const Checkpoint& checkpoint() const { return checkpoint_; }
  const WeightSet& weights() const { return weights_; }
  const Precisions& precisions() const { return precisions_; }
  /// What a device map's keys may name: the checkpoint's tensors, or without weights the pipeline's modules.
  std::vector<std::string> names();

  /// For questions about modules and weights, which are the same at any size.
  const Graph& smallest_graph();

  ImageJob make_job(const Request& request) const { return {config_, tokenizers_, request}; }
  /// It refers to this model.
  Work work(const ImageShape& shape, int steps, int images);

 private:
  const Graph& graph(const ImageShape& shape, bool split_passes);

  Checkpoint checkpoint_;
  WeightSet weights_;
  PipelineConfig config_;
  Tokenizers tokenizers_;
  Precisions precisions_;
  LruCache<std::pair<ImageShape, bool>, Graph> graphs_{4};
};

}  // namespace tandem
