#include "engine/engine.h"

#include "engine/planning/batch_plan.h"
#include "engine/planning/policy.h"
#include "engine/scheduling/postprocessor.h"

namespace tandem {
namespace {

/// Null for simulated hardware.
std::shared_ptr<WeightStore> make_weight_store(const EngineOptions& options, Hardware& hardware) {
  if (hardware.devices().empty()) return nullptr;
  const auto make = [&] {
    const std::filesystem::path folder = options.offload_folder;
    // The deleter keeps the back end, which another engine may need for this store after this one has gone.
    const auto deleter = [backend = hardware.shared_backend()](WeightStore* store) mutable {
      delete store;
      backend.reset();
    };
    return std::shared_ptr<WeightStore>(
        new WeightStore(hardware.backend(), folder.empty() ? user_cache_folder() / "tandem/offload" : folder), deleter);
  };
  if (!options.shares_host_weights) return make();

  static std::mutex mutex;
  static SharedCache<std::tuple<std::string, bool, std::optional<int64_t>, std::string>, WeightStore> stores(0);
  const std::scoped_lock lock(mutex);
  return stores.get({options.checkpoint.model, hardware.devices().front().is_gpu,
                     MemoryCaps(options.hardware.max_memory).host(), options.offload_folder},
                    make);
}

EngineOptions with_cancellable_downloads(EngineOptions options, std::function<void()> check_cancelled) {
  options.checkpoint.on_download = [check = std::move(check_cancelled),
                                    show = options.checkpoint.on_download](const auto&... figures) {
    check();
    if (show) show(figures...);
  };
  return options;
}

}  // namespace

Engine::Engine(const EngineOptions& options, std::unique_ptr<Backend> backend)
    : policy_(parse_policy(options.placement)),
      hardware_(options.hardware, std::move(backend)),
      models_(with_cancellable_downloads(options, [this] { loading_->check(); }), hardware_),
      query_models_(options, hardware_),
      scheduler_(models_, hardware_, make_weight_store(options, hardware_), policy_) {
  if (policy_.map) policy_.map->devices(hardware_.ids());
}

void Engine::set_placement(const PlacementOptions& options) {
  Policy policy = parse_policy(options);
  if (policy.map) policy.map->devices(hardware_.ids());
  const std::scoped_lock lock(policy_mutex_);
  scheduler_.set_policy(policy);
  policy_ = std::move(policy);
}

Policy Engine::policy() {
  const std::scoped_lock lock(policy_mutex_);
  return policy_;
}

std::shared_ptr<BatchHandle> Engine::submit(BatchRequest request, Callbacks callbacks) {
  const auto batch =
      std::make_shared<Batch>(std::move(callbacks), callback_thread_, closing_, [this] { scheduler_.wake(); });
  loading_thread_.post([this, batch, request = std::move(request)]() mutable { load(batch, std::move(request)); });
  return batch->handle();
}

void Engine::load(const std::shared_ptr<Batch>& batch, BatchRequest request) {
  loading_ = batch.get();
  try {
    const Policy placement = policy();
    std::vector<ImageTask> images = models_.load(std::move(request), placement, [&] { batch->check(); });
    if (hardware_.devices().empty()) throw InputError("imagined hardware can be planned for, but cannot draw");
    check_fit(images, hardware_, placement);
    int64_t steps = 0;
    for (const ImageTask& image : images) steps += image.task->steps;
    batch->notify(&Callbacks::on_accept, steps);
    if (std::ranges::none_of(images, [](const ImageTask& image) { return image.task->postprocessing != nullptr; })) {
      sort_by_plan(images, placement);
      return scheduler_.add(batch, std::move(images));
    }
    postprocessors_.remove_if(
        [](const auto& thread) { return thread.wait_for(std::chrono::seconds(0)) == std::future_status::ready; });
    // The future keeps the function, which must not keep the batch from ending.
    postprocessors_.push_back(
        std::async(std::launch::async, [this, own = batch, images = std::move(images), placement]() mutable {
          Postprocessor(std::move(own), models_, scheduler_, pass_callback_thread_, placement)
              .run(std::exchange(images, {}));
        }));
  } catch (const std::exception&) {
    batch->fail(std::current_exception());
  }
}

PlanSummary Engine::plan(BatchRequest request) {
  const Policy placement = policy();
  const std::scoped_lock lock(query_mutex_);
  return plan_batch(query_models_.load(std::move(request), placement, [] {}), hardware_, placement);
}

std::optional<Size> Engine::largest_square(const Request& request) {
  const Policy placement = policy();
  const std::scoped_lock lock(query_mutex_);
  PlanKey key = all_passes(query_models_.load({{request}}, placement, [] {})).at(0).task->key;
  key.graph.size = {kMaxSide, kMaxSide};
  if (fits(key.least_work(), hardware_.profiles(), hardware_.host(), placement)) return key.graph.size;
  return largest_smaller_size(key, hardware_.profiles(), hardware_.host(), placement);
}

}  // namespace tandem
