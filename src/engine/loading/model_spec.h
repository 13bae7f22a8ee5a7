// A model's family and precisions, and the graphs that follow. It has no weights, so models that differ only in those
// share one, and with it their plans and compiled programs.
#pragma once

#include <memory>
#include <mutex>

#include "base/lru_cache.h"
#include "pipeline/pipeline.h"
#include "pipeline/upscaling.h"
#include "plan/search/planner.h"

namespace tandem {

/// Thread-safe.
class ModelSpec {
 public:
  ModelSpec(std::shared_ptr<const Family> family, Precisions precisions);
  /// Of its graph's key, only the size counts, which is that of the picture to enlarge.
  ModelSpec(UpscalerConfig upscaler, Precision precision);

  /// A model is one or the other.
  const Family& family() const { return *family_; }
  const std::optional<UpscalerConfig>& upscaler() const { return upscaler_; }
  const Precisions& precisions() const { return precisions_; }
  /// Older ones have lower numbers.
  int64_t serial() const { return serial_; }
  std::shared_ptr<const Graph> graph(const GraphKey& key, bool cfg_parallel);
  /// For questions about modules and weights, which are the same at any size.
  std::shared_ptr<const Graph> smallest_graph(bool from_image);

 private:
  std::shared_ptr<const Family> family_;
  std::optional<UpscalerConfig> upscaler_;
  Precisions precisions_;
  int64_t serial_;
  std::mutex mutex_;
  LruCache<std::pair<GraphKey, bool>, std::shared_ptr<const Graph>> graphs_{4};
};

/// Images with equal keys can share a plan.
struct PlanKey {
  std::shared_ptr<ModelSpec> spec;
  GraphKey graph;

  Workload work(std::vector<int> model_calls, int images) const;
  /// For asking whether it fits.
  Workload least_work() const;

  bool operator==(const PlanKey&) const = default;
  auto operator<=>(const PlanKey& other) const {
    return std::pair(spec->serial(), graph) <=> std::pair(other.spec->serial(), other.graph);
  }
};

}  // namespace tandem
