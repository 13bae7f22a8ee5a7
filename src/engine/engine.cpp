#include "engine/engine.h"

#include <deque>
#include <set>

#include "base/log.h"
#include "engine/shift.h"

namespace tandem {
namespace {

constexpr double kFarTooSlow = 4;

int64_t bytes_to_load(const Plan& plan) {
  std::set<std::pair<int, int>> seen;
  int64_t bytes = 0;
  for (const Instruction& fetch : plan.instructions) {
    if (fetch.action == Action::Fetch && seen.emplace(fetch.device, fetch.bundle).second)
      bytes += fetch.to.range.size();
  }
  return bytes;
}

/// Passes events on, and remembers which pictures have come.
struct Tally : Observer {
  explicit Tally(Observer& observer) : next(observer) {}

  void on_progress(const Progress& progress) override { next.on_progress(progress); }
  void on_picture(Picture picture) override {
    made.insert(picture.index);
    next.on_picture(std::move(picture));
  }

  Observer& next;
  std::set<int> made;
};

}  // namespace

Engine::Engine(const EngineOptions& options, std::unique_ptr<Backend> backend)
    : policy_(parse_policy(options.placement)),
      precision_(parse_precision(options.precision)),
      hardware_(options.hardware, std::move(backend)),
      model_(options.checkpoint, precision_, hardware_),
      agendas_(model_, hardware_, policy_),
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

std::vector<Task> Engine::tasks_of(std::span<const Request> requests) const {
  std::vector<Task> tasks;
  for (const Request& request : requests) {
    tasks.push_back({static_cast<int>(tasks.size()), request, model_.make_job(request).shape()});
  }
  return tasks;
}

Deployment Engine::plan(std::span<const Request> requests) { return agendas_.make(tasks_of(requests)).deployment; }

Summary Engine::generate(std::span<const Request> requests, Observer& observer) {
  if (hardware_.devices().empty()) throw InputError("imagined hardware can be planned for, but cannot draw");
  if (!store_) store_.emplace(hardware_.backend(), offload_folder_);
  std::vector<Task> tasks = tasks_of(requests);
  Tally tally(observer);
  for (;;) {
    const Agenda agenda = agendas_.make(tasks);
    try {
      return run(agenda, tally);
    } catch (const MemoryError&) {
      executables_.clear();
      agendas_.forget();
      if (!hardware_.shrink_to_free_memory()) throw;
      std::erase_if(tasks, [&](const Task& task) { return tally.made.contains(task.index); });
    }
  }
}

Crew::Executables Engine::executables_of(const PlansByShape& plans) {
  Crew::Executables executables;
  for (const auto& [shape, plan] : plans) {
    const auto make = [given = plan] { return std::make_shared<Executable>(given); };
    executables[shape] = executables_.get(plan.get(), make);
  }
  return executables;
}

Summary Engine::run(const Agenda& agenda, Observer& observer) {
  const Deployment& deployment = agenda.deployment;
  for (const std::string& reason : deployment.reasons) log::info("{}", reason);

  Mailbox mailbox;
  const Batch batch{model_, agenda.tasks, hardware_, *store_, mailbox};
  Progress totals;
  for (const Task& task : agenda.tasks) totals.steps += task.request.steps;
  for (const Group& group : deployment.phases.front().groups) totals.bytes_to_load += bytes_to_load(*group.plan);
  Summary summary{.predicted_seconds = deployment.seconds()};
  for (const DeviceProfile& profile : hardware_.profiles()) summary.devices.emplace_back().planned.profile = profile;

  const Stopwatch watch;
  int first = 0;
  for (size_t index = 0; index < deployment.phases.size(); ++index) {
    const Phase& phase = deployment.phases[index];
    std::deque<Crew> crews;
    std::vector<double> speeds;
    int64_t host_bytes = hardware_.host().limit_bytes;
    for (size_t i = 0; i < phase.groups.size(); ++i) {
      host_bytes -= crews.emplace_back(batch, executables_of(agenda.plans[index][i])).host_bytes();
      speeds.push_back(phase.groups[i].images_per_second());
    }
    store_->set_limit(host_bytes);

    const int count = static_cast<int>(crews.size());
    run_shift(count, [&](int i) { crews[i].load(agenda.tasks[first + i].shape); }, mailbox, observer, totals);
    if (!std::exchange(totals.drawing, true)) summary.load_seconds = watch.seconds();
    Dispatcher dispatcher(first, first + phase.images, std::move(speeds), policy_.balance);
    run_shift(count, [&](int i) { crews[i].work(dispatcher, i); }, mailbox, observer, totals);
    for (const Crew& crew : crews) crew.add_usage(summary.devices);
    first += phase.images;
    summary.seconds = watch.seconds() - summary.load_seconds;
  }
  // Only rates that were taken under a debugger or some other load can be so far out.
  if (kFarTooSlow * summary.seconds < summary.predicted_seconds) hardware_.forget_rates();
  return summary;
}

}  // namespace tandem
