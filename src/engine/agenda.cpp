#include "engine/agenda.h"

#include <algorithm>

#include "base/format.h"
#include "engine/refusal.h"

namespace tandem {

Agenda AgendaMaker::make(std::vector<Task> tasks) {
  if (tasks.empty()) throw InputError("there is nothing to draw");
  const bool together = policy_.mode == Mode::Replicate;
  if (!together) std::ranges::stable_sort(tasks, {}, &Task::shape);
  Agenda agenda{.tasks = std::move(tasks)};

  std::optional<DoesNotFit> worst;
  for (auto first = agenda.tasks.begin(); first != agenda.tasks.end();) {
    const auto last =
        together ? agenda.tasks.end() : std::ranges::upper_bound(agenda.tasks, first->shape, {}, &Task::shape);
    if (last - first < std::ssize(agenda.tasks)) {
      agenda.deployment.reasons.push_back(formatted("For {} of {}:", last - first, to_string(first->shape.size)));
    }
    try {
      add(agenda, {first, last});
    } catch (const DoesNotFit& refusal) {
      if (!worst || refusal.minimum_bytes > worst->minimum_bytes) worst = refusal;
    }
    first = last;
  }
  if (worst) throw DoesNotFit(*worst);
  return agenda;
}

// The groups are formed for the largest shape, and each gets a plan of its own for every other.
void AgendaMaker::add(Agenda& agenda, std::span<const Task> tasks) {
  const int images = static_cast<int>(tasks.size());
  int steps = 0;
  std::map<ImageShape, int> counts;
  for (const Task& task : tasks) {
    steps += task.request.steps;
    ++counts[task.shape];
  }
  steps /= images;
  const ImageShape lead =
      std::ranges::max_element(tasks, {}, [](const Task& task) {
        return std::tuple(task.shape.size.width * task.shape.size.height, task.shape.passes, task.shape.chunks);
      })->shape;

  Deployment deployment = deploy(lead, steps, images);
  for (Phase& phase : deployment.phases) {
    std::vector<PlansByShape>& plans = agenda.plans.emplace_back();
    double mean_effort = 0;  // The lead's is 1.
    for (const Group& group : phase.groups) {
      plans.emplace_back();
      for (const auto& [shape, count] : counts) {
        const Group own = shape == lead ? group : deploy(shape, steps, 1, group.ids()).phases.front().groups.front();
        plans.back()[shape] = own.plan;
        mean_effort +=
            own.seconds.front() / group.seconds.front() * count / images / static_cast<double>(phase.groups.size());
      }
    }
    phase.seconds *= mean_effort;
    agenda.deployment.phases.push_back(std::move(phase));
  }
  std::ranges::move(deployment.reasons, std::back_inserter(agenda.deployment.reasons));
}

Deployment AgendaMaker::deploy(const ImageShape& shape, int steps, int images, const std::vector<int>& ids) {
  return deployments_.get({shape, steps, images, ids}, [&] {
    std::vector<DeviceProfile> devices = hardware_.profiles();
    Policy policy = policy_;
    if (!ids.empty()) {
      std::erase_if(devices, [&](const DeviceProfile& device) { return std::ranges::count(ids, device.id) == 0; });
      policy.group_size = static_cast<int>(ids.size());
    }
    for (;;) {
      auto outcome = choose_plan(model_.work(shape, steps, images), devices, hardware_.host(), policy);
      if (const auto* refusal = std::get_if<Refusal>(&outcome)) {
        throw explain_refusal(model_, shape, *refusal, devices, hardware_.host(), policy);
      }
      if (!calibrate_disk_for(std::get<Deployment>(outcome))) return std::get<Deployment>(std::move(outcome));
    }
  });
}

bool AgendaMaker::calibrate_disk_for(const Deployment& deployment) {
  const bool reads_the_disk = std::ranges::any_of(deployment.phases.front().groups, [](const Group& group) {
    return std::ranges::count(group.plan->bundles, Source::Disk, &Bundle::source) > 0;
  });
  const auto& tensors = model_.checkpoint().tensors();
  const auto unet = tensors.lower_bound("unet.");
  return reads_the_disk && unet != tensors.end() && hardware_.calibrate_disk(*unet->second.file);
}

}  // namespace tandem
