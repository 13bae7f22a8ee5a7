// A pipeline's configs and precisions, and the graphs that follow. It has no weights, so models that differ only in
// those share one, and with it their plans and compiled programs.
#pragma once

#include <memory>

#include "base/lru_cache.h"
#include "pipeline/pipeline.h"
#include "plan/planner.h"

namespace tandem {

/// Any thread may read its config. Its graphs are for the thread that plans.
class Blueprint {
 public:
  Blueprint(PipelineConfig config, Precisions precisions);

  const PipelineConfig& config() const { return config_; }
  /// Older ones have lower numbers.
  int64_t serial() const { return serial_; }

  /// For questions about modules and weights, which are the same at any size.
  const Graph& smallest_graph(bool from_image);
  /// It refers to this blueprint.
  Work work(const ImageShape& shape, std::vector<int> turns, int images);

 private:
  const Graph& graph(const ImageShape& shape, bool split_passes);

  PipelineConfig config_;
  Precisions precisions_;
  int64_t serial_;
  LruCache<std::pair<ImageShape, bool>, Graph> graphs_{4};
};

/// Images of one layout can share a plan.
struct Layout {
  std::shared_ptr<Blueprint> blueprint;
  ImageShape shape;

  /// For asking whether it fits.
  Work least_work() const;

  bool operator==(const Layout&) const = default;
  auto operator<=>(const Layout& other) const {
    return std::pair(blueprint->serial(), shape) <=> std::pair(other.blueprint->serial(), other.shape);
  }
};

}  // namespace tandem
