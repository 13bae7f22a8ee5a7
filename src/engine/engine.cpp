#include "engine/engine.h"

#include <algorithm>
#include <deque>
#include <set>

#include "base/log.h"
#include "engine/shift.h"

namespace tandem {
namespace {

const ImageShape& most_demanding(std::span<const ImageShape> shapes) {
  return *std::ranges::max_element(shapes, {}, [](const ImageShape& shape) {
    return std::tuple(int64_t{shape.size.width} * shape.size.height, shape.passes, shape.chunks);
  });
}

int mean_steps(std::span<const Request> requests) {
  int64_t steps = 0;
  for (const Request& request : requests) steps += request.steps;
  return static_cast<int>(steps / std::ssize(requests));
}

bool reads_the_disk(const Deployment& deployment) {
  return std::ranges::any_of(deployment.phases.front().groups, [](const Group& group) {
    return std::ranges::count(group.plan->bundles, Source::Disk, &Bundle::source) > 0;
  });
}

int64_t bytes_to_load(const Plan& plan) {
  std::set<std::pair<int, int>> seen;
  int64_t bytes = 0;
  for (const Instruction& fetch : plan.instructions) {
    if (fetch.action == Action::Fetch && seen.emplace(fetch.device, fetch.bundle).second)
      bytes += fetch.to.range.size();
  }
  return bytes;
}

/// Passes events on, and remembers which of the caller's requests are still to be made.
class Outstanding : public Observer {
 public:
  Outstanding(std::span<const Request> requests, Observer& observer)
      : all_(requests), made_(requests.size()), observer_(observer) {}

  /// Later pictures are numbered within what this returns.
  std::vector<Request> remaining() {
    std::vector<Request> requests;
    indices_.clear();
    for (int i = 0; i < std::ssize(all_); ++i) {
      if (made_[i]) continue;
      indices_.push_back(i);
      requests.push_back(all_[i]);
    }
    return requests;
  }

  void on_progress(const Progress& progress) override { observer_.on_progress(progress); }
  void on_picture(Picture picture) override {
    picture.index = indices_[picture.index];
    made_[picture.index] = true;
    observer_.on_picture(std::move(picture));
  }

 private:
  std::span<const Request> all_;
  std::vector<bool> made_;
  std::vector<int> indices_;
  Observer& observer_;
};

}  // namespace

Engine::Engine(const EngineOptions& options, std::unique_ptr<Backend> backend)
    : policy_(parse_policy(options.placement)),
      balance_(parse_balance(options.placement, policy_)),
      precision_(parse_precision(options.precision)),
      hardware_(options.hardware, std::move(backend)),
      model_(options.checkpoint, precision_, hardware_),
      offload_folder_(options.offload_folder.empty() ? user_cache_folder() / "tandem/offload"
                                                     : std::filesystem::path(options.offload_folder)) {
  if (!policy_.no_split.empty()) check_module_types(policy_, model_.smallest_graph());
  if (policy_.map) {
    policy_.map->check_keys(model_.names());
    policy_.map->devices(hardware_.ids());
  }
}

std::optional<Size> Engine::largest_square(const Request& request) {
  ImageShape shape = model_.make_job(request).shape();
  shape.size = {kMaxSide, kMaxSide};
  if (fits(model_.work(shape, 1, 1), hardware_.profiles(), hardware_.host(), policy_)) return shape.size;
  return largest_smaller_size(model_, shape, hardware_.profiles(), hardware_.host(), policy_);
}

std::vector<ImageShape> Engine::shapes_of(std::span<const Request> requests) const {
  if (requests.empty()) throw InputError("there is nothing to draw");
  std::vector<ImageShape> shapes;
  for (const Request& request : requests) shapes.push_back(model_.make_job(request).shape());
  return shapes;
}

Deployment Engine::plan(std::span<const Request> requests) {
  return deploy(most_demanding(shapes_of(requests)), mean_steps(requests), static_cast<int>(requests.size()));
}

const Deployment& Engine::deploy(const ImageShape& shape, int steps, int images, const std::vector<int>& ids) {
  return deployments_.get({shape, steps, images, ids}, [&] {
    std::vector<DeviceProfile> devices = hardware_.profiles();
    Policy policy = policy_;
    if (!ids.empty()) {
      std::erase_if(devices, [&](const DeviceProfile& device) { return std::ranges::count(ids, device.id) == 0; });
      policy.group_size = policy.map ? 0 : static_cast<int>(ids.size());
    }
    const auto choose = [&] {
      return choose_plan(model_.work(shape, steps, images), devices, hardware_.host(), policy);
    };
    auto outcome = choose();
    const auto& tensors = model_.checkpoint().tensors();
    const auto unet = tensors.lower_bound("unet.");
    if (const auto* found = std::get_if<Deployment>(&outcome); found != nullptr && reads_the_disk(*found) &&
                                                               unet != tensors.end() &&
                                                               hardware_.calibrate_disk(*unet->second.file)) {
      outcome = choose();
    }
    if (const auto* refusal = std::get_if<Refusal>(&outcome)) {
      throw explain_refusal(model_, shape, *refusal, devices, hardware_.host(), policy);
    }
    return std::get<Deployment>(std::move(outcome));
  });
}

// The groups were formed for the most demanding shape. Each gets a plan of its own for every other shape.
Engine::Executables Engine::executables_for(const Group& group, std::span<const ImageShape> shapes, int steps) {
  Executables executables;
  const ImageShape& lead = most_demanding(shapes);
  for (const ImageShape& shape : std::set(shapes.begin(), shapes.end())) {
    const auto plan = shape == lead
                          ? group.plan
                          : deploy(shape, steps, group.plan->seats, group.ids()).phases.front().groups.front().plan;
    executables[shape] = executables_.get(plan.get(), [&] { return std::make_shared<Executable>(plan); });
  }
  return executables;
}

Summary Engine::generate(std::span<const Request> requests, Observer& observer) {
  if (hardware_.devices().empty()) throw InputError("imagined hardware can be planned for, but cannot draw");
  if (!store_) store_.emplace(model_.checkpoint(), hardware_.backend(), offload_folder_);
  Outstanding outstanding(requests, observer);
  for (;;) {
    try {
      return run(outstanding.remaining(), outstanding);
    } catch (const DoesNotFit&) {
      throw;
    } catch (const MemoryError&) {
      executables_.clear();
      deployments_.clear();
      if (!hardware_.shrink_to_free_memory()) throw;
    }
  }
}

Summary Engine::run(std::span<const Request> requests, Observer& observer) {
  const std::vector<ImageShape> shapes = shapes_of(requests);
  const int steps = mean_steps(requests);
  const Deployment deployment = deploy(most_demanding(shapes), steps, static_cast<int>(requests.size()));
  std::vector<std::vector<Executables>> executables;
  for (const Phase& phase : deployment.phases) {
    executables.emplace_back();
    for (const Group& group : phase.groups) executables.back().push_back(executables_for(group, shapes, steps));
  }
  for (const std::string& reason : deployment.reasons) log::info("{}", reason);

  Mailbox mailbox;
  const Batch batch{model_, requests, shapes, hardware_, *store_, mailbox};
  Progress totals;
  for (const Request& request : requests) totals.steps += request.steps;
  for (const Group& group : deployment.phases.front().groups) totals.bytes_to_load += bytes_to_load(*group.plan);

  Summary summary{.predicted_seconds = deployment.seconds()};
  for (const DeviceProfile& profile : hardware_.profiles())
    summary.devices.push_back({.planned = {.profile = profile}});
  const Stopwatch watch;
  int first = 0;
  for (size_t index = 0; index < deployment.phases.size(); ++index) {
    const Phase& phase = deployment.phases[index];
    std::deque<Crew> crews;
    std::vector<double> speeds;
    int64_t host_bytes = hardware_.host().limit_bytes;
    for (size_t i = 0; i < phase.groups.size(); ++i) {
      host_bytes -= crews.emplace_back(batch, executables[index][i]).host_bytes();
      speeds.push_back(phase.groups[i].images_per_second());
    }
    store_->set_limit(host_bytes);

    const int count = static_cast<int>(crews.size());
    run_shift(count, [&](int i) { crews[i].load(shapes[first + i]); }, mailbox, observer, totals);
    if (index == 0) summary.load_seconds = watch.seconds();
    Dispatcher dispatcher(first, first + phase.images, std::move(speeds), balance_);
    run_shift(count, [&](int i) { crews[i].work(dispatcher, i); }, mailbox, observer, totals);
    for (const Crew& crew : crews) crew.add_usage(summary.devices);
    first += phase.images;
    summary.seconds = watch.seconds() - summary.load_seconds;
  }
  return summary;
}

}  // namespace tandem
