#include "engine/plan_cache.h"

#include <algorithm>

#include "base/format.h"
#include "engine/refusal.h"

namespace tandem {

BatchSchedule PlanCache::make(Tasks tasks) {
  if (tasks.empty()) throw InputError("there is nothing to draw");
  if (policy_.mode != Mode::Replicate) return make(std::move(tasks), /*together=*/false);
  try {
    return make(tasks, /*together=*/true);
  } catch (const DoesNotFit&) {
    // Apart, each layout may find devices that hold it. If not, the refusal is then the hardest one's.
    if (std::ranges::adjacent_find(tasks, std::ranges::not_equal_to(), &Task::layout) == tasks.end()) throw;
    return make(std::move(tasks), /*together=*/false);
  }
}

BatchSchedule PlanCache::make(Tasks tasks, bool together) {
  std::map<const WeightSet*, size_t> first_use;
  for (const auto& task : tasks) first_use.try_emplace(task->weights.get(), first_use.size());
  if (!together) {
    std::ranges::stable_sort(tasks, {}, [&](const auto& task) { return first_use.at(task->weights.get()); });
    std::ranges::stable_sort(tasks, {}, &Task::layout);
  }
  BatchSchedule agenda{.tasks = std::move(tasks)};
  std::optional<DoesNotFit> worst;
  for (auto first = agenda.tasks.begin(); first != agenda.tasks.end();) {
    const PlanKey& layout = (*first)->layout;
    const auto last = together ? agenda.tasks.end() : std::ranges::upper_bound(agenda.tasks, layout, {}, &Task::layout);
    if (last - first < std::ssize(agenda.tasks)) {
      agenda.deployment.reasons.push_back(formatted("For {} of {}:", last - first, to_string(layout.shape.size)));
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

void PlanCache::forget() {
  deployments_.clear();
  ++edition_;
}

// The groups are formed for the largest layout, and each gets a plan of its own for every other.
void PlanCache::add(BatchSchedule& agenda, std::span<const std::shared_ptr<const Task>> tasks) {
  struct Kind {
    const Task* example = nullptr;
    int count = 0;
    std::vector<int> model_calls;
  };
  std::map<PlanKey, Kind> kinds;
  for (const auto& task : tasks) {
    Kind& kind =
        kinds.try_emplace(task->layout, task.get(), 0, std::vector<int>(task->model_calls.size())).first->second;
    ++kind.count;
    std::ranges::transform(kind.model_calls, task->model_calls, kind.model_calls.begin(), std::plus<>());
  }
  for (auto& [layout, kind] : kinds) {
    for (int& model_calls : kind.model_calls) model_calls /= kind.count;
  }
  const PlanKey& lead = std::ranges::max_element(kinds, {}, [](const auto& entry) {
                          const GraphKey& shape = entry.first.shape;
                          return std::tuple(shape.size.width * shape.size.height, shape.cfg_branches, shape.chunks);
                        })->first;

  const int images = static_cast<int>(tasks.size());
  Deployment deployment = deploy(*kinds.at(lead).example, kinds.at(lead).model_calls, images);
  for (Wave& wave : deployment.waves) {
    std::vector<PlansByLayout>& plans = agenda.plans.emplace_back();
    double mean_effort = 0;  // The lead's is 1.
    for (const Group& group : wave.groups) {
      plans.emplace_back();
      for (const auto& [layout, kind] : kinds) {
        const Group& own = layout == lead
                               ? group
                               : deploy(*kind.example, kind.model_calls, 1, group.ids()).waves.front().groups.front();
        plans.back()[layout] = own.plan;
        mean_effort +=
            own.seconds.front() / group.seconds.front() * kind.count / images / static_cast<double>(wave.groups.size());
      }
    }
    wave.seconds *= mean_effort;
    agenda.deployment.waves.push_back(std::move(wave));
  }
  std::ranges::move(deployment.reasons, std::back_inserter(agenda.deployment.reasons));
}

const Deployment& PlanCache::deploy(const Task& task, const std::vector<int>& model_calls, int images,
                                    const std::vector<int>& ids) {
  const PlanKey& layout = task.layout;
  return deployments_.get({layout, model_calls, images, ids}, [&] {
    std::vector<DeviceProfile> devices = hardware_.profiles();
    Policy policy = policy_;
    if (!ids.empty()) {
      std::erase_if(devices, [&](const DeviceProfile& device) { return std::ranges::count(ids, device.id) == 0; });
      policy.group_size = static_cast<int>(ids.size());
    }
    for (;;) {
      auto outcome =
          choose_plan(layout.spec->work(layout.shape, model_calls, images), devices, hardware_.host(), policy);
      if (const auto* refusal = std::get_if<Infeasible>(&outcome)) {
        throw explain_refusal(layout, *refusal, devices, hardware_.host(), policy);
      }
      if (!calibrate_disk_for(std::get<Deployment>(outcome), *task.model))
        return std::get<Deployment>(std::move(outcome));
    }
  });
}

bool PlanCache::calibrate_disk_for(const Deployment& deployment, const Model& model) {
  const bool reads_the_disk = std::ranges::any_of(deployment.waves.front().groups, [](const Group& group) {
    return std::ranges::count(group.plan->weight_groups, WeightTier::Disk, &WeightGroup::source) > 0;
  });
  const auto& tensors = model.weights().tensors();
  const auto unet = tensors.lower_bound("unet.");
  return reads_the_disk && unet != tensors.end() && hardware_.calibrate_disk(*unet->second.file);
}

}  // namespace tandem
