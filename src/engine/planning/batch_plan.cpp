#include "engine/planning/batch_plan.h"

#include <algorithm>

#include "base/format.h"
#include "engine/loading/postprocessing.h"
#include "engine/planning/unequal_images.h"

namespace tandem {
namespace {

/// Returns whether that changed the host's profile.
bool calibrate_disk_for(const Deployment& deployment, const Model& model, Hardware& hardware) {
  const bool reads_the_disk = std::ranges::any_of(deployment.waves.front().groups, [](const Group& group) {
    return std::ranges::count(group.plan->weight_groups, WeightTier::Disk, &WeightGroup::source) > 0;
  });
  if (!reads_the_disk || model.spec->upscaler()) return false;
  for (const auto& [name, tensor] : model.weights.tensors()) {
    const ComponentRole role = model.spec->family().role_of(name.substr(0, name.find('.')));
    if (role == ComponentRole::Denoiser) return hardware.calibrate_disk(*tensor.file);
  }
  return false;
}

int64_t pixels(const Task& task) { return int64_t{task.key.graph.size.width} * task.key.graph.size.height; }

/// An upscaler has none of the modules that a map or shards place, so there the planner chooses.
Policy policy_for(const Task& task, const Policy& policy) {
  const bool applies = !task.key.spec->upscaler() || policy.mode == Mode::Rows || policy.mode == Mode::Replicate;
  if (!applies) return {.balance = policy.balance};
  Policy own = policy;
  if (task.key.spec->upscaler()) own.no_split.clear();
  return own;
}

std::vector<DeviceProfile> devices_for(const Task& task, Hardware& hardware, const Policy& policy) {
  std::vector<DeviceProfile> devices = hardware.profiles();
  if (!task.key.spec->upscaler() || !policy.map) return devices;
  const std::vector<int> named = policy.map->devices(hardware.ids());
  std::erase_if(devices, [&](const DeviceProfile& device) { return std::ranges::count(named, device.id) == 0; });
  return devices;
}

}  // namespace

Deployment deploy(const Task& task, int images, Hardware& hardware, const Policy& asked) {
  const std::vector<DeviceProfile> devices = devices_for(task, hardware, asked);
  const Policy policy = policy_for(task, asked);
  for (;;) {
    auto outcome = choose_plan(task.key.work(task.model_calls, images), devices, hardware.host(), policy);
    if (const auto* refusal = std::get_if<Infeasible>(&outcome)) {
      throw explain_refusal(task.key, *refusal, devices, hardware.host(), policy);
    }
    if (!calibrate_disk_for(std::get<Deployment>(outcome), *task.model, hardware))
      return std::get<Deployment>(std::move(outcome));
  }
}

void sort_by_plan(std::vector<ImageTask>& images, const Policy& policy) {
  if (policy.mode == Mode::Replicate) return;
  std::map<const WeightSet*, size_t> first_use;
  for (const ImageTask& image : images) first_use.try_emplace(image.task->weights.get(), first_use.size());
  std::ranges::stable_sort(images, {}, [&](const ImageTask& image) {
    return std::tie(image.task->key, first_use.at(image.task->weights.get()));
  });
}

// Of the images that differ only in size, only the largest is tried, so a long list of sizes costs no more than one.
void check_fit(const std::vector<ImageTask>& batch, Hardware& hardware, const Policy& policy) {
  const std::vector<ImageTask> images = all_passes(batch);
  if (std::ranges::all_of(images, [&](const ImageTask& image) { return image.task->key == images.front().task->key; }))
    return;
  std::map<PlanKey, const Task*> largest;
  for (const ImageTask& image : images) {
    PlanKey at_any_size = image.task->key;
    at_any_size.graph.size = {};
    if (at_any_size.graph.first_pass_size) at_any_size.graph.first_pass_size = Size();
    const Task*& known = largest[at_any_size];
    if (known == nullptr || pixels(*image.task) > pixels(*known)) known = image.task.get();
  }
  std::optional<DoesNotFit> hardest;
  for (const auto& [key, task] : largest) {
    try {
      if (!fits(task->key.least_work(), devices_for(*task, hardware, policy), hardware.host(),
                policy_for(*task, policy)))
        deploy(*task, 1, hardware, policy);
    } catch (const DoesNotFit& refusal) {
      if (!hardest || refusal.minimum_bytes > hardest->minimum_bytes) hardest = refusal;
    }
  }
  if (hardest) throw DoesNotFit(*hardest);
}

PlanSummary plan_batch(const std::vector<ImageTask>& batch, Hardware& hardware, const Policy& policy) {
  check_fit(batch, hardware, policy);
  const std::vector<ImageTask> images = all_passes(batch);
  if (images.empty()) throw InputError("Lanczos runs on no device, so there is nothing to plan");
  std::map<PlanKey, std::vector<ImageTask>> by_key;
  for (const ImageTask& image : images) by_key[image.task->key].push_back(image);
  PlanSummary summary(hardware.profiles());
  for (const auto& [key, alike] : by_key) {
    const auto count = static_cast<int>(alike.size());
    // Replicas that were asked for work on different plans side by side.
    const int side_by_side = policy.mode == Mode::Replicate ? static_cast<int>(images.size()) : count;
    if (by_key.size() > 1)
      summary.reasons.push_back(
          formatted("{} {} of {}:", key.spec->upscaler() ? "To upscale" : "For", count, to_string(key.graph.size)));
    summary.add(deploy(mean_task(alike), side_by_side, hardware, policy), count);
  }
  summary.images = static_cast<int>(batch.size());
  return summary;
}

}  // namespace tandem
