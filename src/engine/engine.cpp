#include "engine/engine.h"

#include <deque>
#include <set>

#include "base/log.h"
#include "engine/dispatcher.h"
#include "engine/scheduler.h"
#include "engine/shift.h"

namespace tandem {
namespace {

constexpr double kFarTooSlow = 4;

int64_t bytes_to_load(const Plan& plan) {
  std::set<std::pair<int, int>> seen;
  int64_t bytes = 0;
  for (const Instruction& fetch : plan.instructions) {
    if (fetch.action == Action::LoadWeights && seen.emplace(fetch.device, fetch.weight_group).second)
      bytes += fetch.to.range.size();
  }
  return bytes;
}

/// Passes events on, and remembers which images have ended.
struct Tally : Observer {
  explicit Tally(Observer& observer) : next(observer) {}

  void on_progress(const Progress& progress) override { next.on_progress(progress); }
  void on_start(const ImageStarted& start) override { next.on_start(start); }
  void on_steps(const ImageProgress& steps) override { next.on_steps(steps); }
  void on_failure(const ImageError& failure) override {
    ended.insert(failure.index);
    next.on_failure(failure);
  }
  void on_picture(ImageResult picture) override {
    ended.insert(picture.index);
    next.on_picture(std::move(picture));
  }

  Observer& next;
  std::set<int> ended;
};

}  // namespace

Engine::Engine(const EngineOptions& options, std::unique_ptr<Backend> backend)
    : policy_(parse_policy(options.placement)),
      hardware_(options.hardware, std::move(backend)),
      models_(options, hardware_),
      agendas_(hardware_, policy_),
      offload_folder_(options.offload_folder.empty() ? user_cache_folder() / "tandem/offload"
                                                     : std::filesystem::path(options.offload_folder)) {
  if (policy_.map) policy_.map->devices(hardware_.ids());
}

void Engine::set_placement(const PlacementOptions& options) {
  Policy policy = parse_policy(options);
  if (policy.map) policy.map->devices(hardware_.ids());
  policy_ = std::move(policy);
  checked_.reset();
  agendas_.forget();
}

Task Engine::task_of(const Order& order) {
  Task task = models_.task(order.index, order.request, order.previews);
  if (checked_.lock() == task.model) return task;
  if (!policy_.no_split.empty()) check_module_types(policy_, task.layout.spec->smallest_graph(/*from_image=*/true));
  if (policy_.map) policy_.map->check_keys(task.model->names(), task.model->absent_components());
  checked_ = task.model;
  return task;
}

Tasks Engine::tasks_of(std::span<const Request> requests, Origins origins, const ResolvedFiles& files) {
  models_.refresh(files);
  Tasks tasks;
  for (const Request& request : requests) {
    try {
      tasks.push_back(std::make_shared<Task>(task_of({static_cast<int>(tasks.size()), request})));
    } catch (const InputError& error) {
      if (origins.empty()) throw;
      throw InputError("{}: {}", origins[tasks.size()], error.what());
    }
  }
  return tasks;
}

WeightStore& Engine::store() {
  if (hardware_.devices().empty()) throw InputError("imagined hardware can be planned for, but cannot draw");
  // The deleter keeps the back end, which another engine may need for this store after this one has gone.
  const auto deleter = [backend = hardware_.shared_backend()](WeightStore* store) mutable {
    delete store;
    backend.reset();
  };
  if (!store_) store_ = {new WeightStore(hardware_.backend(), offload_folder_), deleter};
  return *store_;
}

void Engine::share_store(std::weak_ptr<WeightStore>& common) {
  store_ = common.lock();
  store();
  common = store_;
}

std::optional<Size> Engine::largest_square(const Request& request) {
  PlanKey layout = tasks_of({&request, 1}).front()->layout;
  layout.shape.size = {kMaxSide, kMaxSide};
  if (fits(layout.least_work(), hardware_.profiles(), hardware_.host(), policy_)) return layout.shape.size;
  return largest_smaller_size(layout, hardware_.profiles(), hardware_.host(), policy_);
}

Deployment Engine::plan(std::span<const Request> requests, Origins origins, const ResolvedFiles& files) {
  return agendas_.make(tasks_of(requests, origins, files)).deployment;
}

void Engine::serve(Feed& feed, Observer& observer) {
  hardware_.profiles();  // A device that cannot be opened is no one image's fault.
  const auto make_task = [&](const Order& order) {
    models_.refresh(order.files);
    return task_of(order);
  };
  Scheduler(models_, hardware_, store(), agendas_).run(feed, make_task, observer);
}

Summary Engine::generate(std::span<const Request> requests, Observer& observer, Origins origins) {
  Tasks tasks = tasks_of(requests, origins);
  Tally tally(observer);
  for (;;) {
    const BatchSchedule agenda = agendas_.make(tasks);
    try {
      return run(agenda, tally);
    } catch (const MemoryError&) {
      executables_.clear();
      agendas_.forget();
      if (!hardware_.shrink_to_free_memory()) throw;
      std::erase_if(tasks, [&](const auto& task) { return tally.ended.contains(task->index); });
    }
  }
}

Summary Engine::run(const BatchSchedule& agenda, Observer& observer) {
  const Deployment& deployment = agenda.deployment;
  for (const std::string& reason : deployment.reasons) log::info("{}", reason);

  EventQueue events;
  const ReplicaContext context{models_, hardware_, store(), events};
  Progress totals;
  for (const auto& task : agenda.tasks) totals.steps += task->steps;
  for (const Group& group : deployment.waves.front().groups) totals.bytes_to_load += bytes_to_load(*group.plan);
  Summary summary{.predicted_seconds = deployment.seconds()};
  for (const DeviceProfile& profile : hardware_.profiles()) summary.devices.emplace_back().planned.profile = profile;

  const Stopwatch watch;
  int first = 0;
  for (size_t index = 0; index < deployment.waves.size(); ++index) {
    const Wave& wave = deployment.waves[index];
    std::deque<Replica> replicas;
    std::vector<std::map<PlanKey, std::shared_ptr<Executable>>> executables(wave.groups.size());
    std::vector<double> speeds;
    int64_t host_bytes = hardware_.host().limit_bytes;
    for (size_t i = 0; i < wave.groups.size(); ++i) {
      int64_t most = 0;
      for (const auto& [layout, plan] : agenda.plans[index][i]) {
        executables[i][layout] = executables_.get(plan.get(), [&] { return std::make_shared<Executable>(plan); });
        most = std::max(most, plan->fixed_host_bytes());
      }
      host_bytes -= most;
      replicas.emplace_back(context);
      speeds.push_back(wave.groups[i].images_per_second());
    }
    store().set_limit(host_bytes);

    const auto assign = [&](int group, int image) {
      return Assignment{agenda.tasks[image], executables[group].at(agenda.tasks[image]->layout)};
    };
    const int count = static_cast<int>(replicas.size());
    run_shift(count, [&](int i) { replicas[i].load(assign(i, first + i)); }, events, observer, totals);
    if (!std::exchange(totals.drawing, true)) summary.load_seconds = watch.seconds();
    Dispatcher dispatcher(first, first + wave.images, std::move(speeds), policy_.balance);
    const auto work = [&](int group) {
      replicas[group].work([&](const auto& suits) {
        const auto image = dispatcher.take(group, [&](int next) { return suits(assign(group, next)); });
        return image ? std::optional(assign(group, *image)) : std::nullopt;
      });
    };
    run_shift(count, work, events, observer, totals);
    for (const Replica& replica : replicas) replica.add_usage(summary.devices);
    first += wave.images;
    summary.seconds = watch.seconds() - summary.load_seconds;
  }
  // Only rates that were taken under a debugger or some other load can be so far out.
  if (kFarTooSlow * summary.seconds < summary.predicted_seconds) hardware_.forget_rates();
  return summary;
}

}  // namespace tandem
