// A pipeline's configs and precisions, and the graphs that follow. It has no weights, so models that differ only in
// those share one, and with it their plans and compiled programs.
#pragma once

#include <memory>

#include "base/lru_cache.h"
#include "pipeline/pipeline.h"
#include "plan/search/planner.h"

namespace tandem {

/// Any thread may read its config. Its graphs are for the thread that plans.
class ModelSpec {
 public:
  ModelSpec(PipelineConfig config, Precisions precisions);

  const PipelineConfig& config() const { return config_; }
  /// Older ones have lower numbers.
  int64_t serial() const { return serial_; }

  /// For questions about modules and weights, which are the same at any size.
  const Graph& smallest_graph(bool from_image);
  /// It refers to this spec.
  Workload work(const GraphKey& shape, std::vector<int> model_calls, int images);

 private:
  const Graph& graph(const GraphKey& shape, bool cfg_parallel);

  PipelineConfig config_;
  Precisions precisions_;
  int64_t serial_;
  LruCache<std::pair<GraphKey, bool>, Graph> graphs_{4};
};

/// Images of one layout can share a plan.
struct PlanKey {
  std::shared_ptr<ModelSpec> spec;
  GraphKey shape;

  /// For asking whether it fits.
  Workload least_work() const;

  bool operator==(const PlanKey&) const = default;
  auto operator<=>(const PlanKey& other) const {
    return std::pair(spec->serial(), shape) <=> std::pair(other.spec->serial(), other.shape);
  }
};

}  // namespace tandem
