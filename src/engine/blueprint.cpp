#include "engine/blueprint.h"

#include <atomic>

namespace tandem {
namespace {

std::atomic<int64_t> blueprints_made = 0;

}  // namespace

Blueprint::Blueprint(PipelineConfig config, Precisions precisions)
    : config_(std::move(config)), precisions_(std::move(precisions)), serial_(blueprints_made++) {}

const Graph& Blueprint::graph(const ImageShape& shape, bool split_passes) {
  split_passes = split_passes && shape.passes > 1;
  return graphs_.get({shape, split_passes}, [&] { return build_pipeline(config_, precisions_, shape, split_passes); });
}

const Graph& Blueprint::smallest_graph(bool from_image) {
  return graph({.size = {kMinSide, kMinSide}, .from_image = from_image || config_.base.inpaints()}, false);
}

Work Blueprint::work(const ImageShape& shape, std::vector<int> turns, int images) {
  return {[this, shape](bool split_passes) -> const Graph& { return graph(shape, split_passes); }, shape.passes,
          std::move(turns), images};
}

Work Layout::least_work() const {
  return blueprint->work(shape, std::vector(legs_of(blueprint->config(), shape).size(), 1), 1);
}

}  // namespace tandem
