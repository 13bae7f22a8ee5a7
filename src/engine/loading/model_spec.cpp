#include "engine/loading/model_spec.h"

#include <atomic>

namespace tandem {
namespace {

std::atomic<int64_t> specs_made = 0;

}  // namespace

ModelSpec::ModelSpec(PipelineConfig config, Precisions precisions)
    : config_(std::move(config)), precisions_(std::move(precisions)), serial_(specs_made++) {}

const Graph& ModelSpec::graph(const GraphKey& shape, bool cfg_parallel) {
  cfg_parallel = cfg_parallel && shape.cfg_branches > 1;
  return graphs_.get({shape, cfg_parallel}, [&] { return build_pipeline(config_, precisions_, shape, cfg_parallel); });
}

const Graph& ModelSpec::smallest_graph(bool from_image) {
  return graph({.size = {kMinSide, kMinSide}, .from_image = from_image || config_.base.inpaints()}, false);
}

Workload ModelSpec::work(const GraphKey& shape, std::vector<int> model_calls, int images) {
  return {[this, shape](bool cfg_parallel) -> const Graph& { return graph(shape, cfg_parallel); }, shape.cfg_branches,
          std::move(model_calls), images};
}

Workload PlanKey::least_work() const {
  return spec->work(shape, std::vector(denoise_passes(spec->config(), shape).size(), 1), 1);
}

}  // namespace tandem
