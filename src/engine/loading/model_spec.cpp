#include "engine/loading/model_spec.h"

#include <atomic>

namespace tandem {
namespace {

std::atomic<int64_t> specs_made = 0;

}  // namespace

ModelSpec::ModelSpec(std::shared_ptr<const Family> family, Precisions precisions)
    : family_(std::move(family)), precisions_(std::move(precisions)), serial_(specs_made++) {}

ModelSpec::ModelSpec(UpscalerConfig upscaler, Precision precision)
    : upscaler_(upscaler), precisions_{.usual = precision}, serial_(specs_made++) {}

std::shared_ptr<const Graph> ModelSpec::graph(const GraphKey& key, bool cfg_parallel) {
  cfg_parallel = cfg_parallel && key.cfg_branches > 1;
  const std::scoped_lock lock(mutex_);
  return graphs_.get({key, cfg_parallel}, [&] {
    return std::make_shared<const Graph>(upscaler_ ? build_upscaling(*upscaler_, precisions_.usual, key.size)
                                                   : build_pipeline(*family_, precisions_, key, cfg_parallel));
  });
}

std::shared_ptr<const Graph> ModelSpec::smallest_graph(bool from_image) {
  return graph({.size = {kMinSide, kMinSide}, .from_image = from_image || (family_ && family_->takes_mask())}, false);
}

Workload PlanKey::work(std::vector<int> model_calls, int images) const {
  // The workload keeps the graphs that it has given out, whatever other threads ask of the spec meanwhile.
  const auto kept = std::make_shared<std::array<std::shared_ptr<const Graph>, 2>>();
  const auto get_graph = [key = *this, kept](bool cfg_parallel) -> const Graph& {
    std::shared_ptr<const Graph>& built = kept->at(cfg_parallel ? 1 : 0);
    if (!built) built = key.spec->graph(key.graph, cfg_parallel);
    return *built;
  };
  return {get_graph, graph.cfg_branches, std::move(model_calls), images};
}

Workload PlanKey::least_work() const {
  return work(std::vector(spec->upscaler() ? 0 : denoise_passes(spec->family(), graph).size(), 1), 1);
}

}  // namespace tandem
