#include "engine/scheduling/scheduler.h"

#include <algorithm>
#include <bit>
#include <ranges>

#include "base/log.h"
#include "engine/planning/batch_plan.h"
#include "engine/planning/unequal_images.h"

namespace tandem {
namespace {

/// A changing queue that is longer than there are devices is planned for as this many images for each.
constexpr int kLongQueue = 8;

/// The last images of a deployment may have waves of their own, so that no device idles at the end.
const Wave& wave_for(const Deployment& deployment, int images_left) {
  for (const Wave& wave : std::views::reverse(deployment.waves)) {
    images_left -= wave.images;
    if (images_left <= 0) return wave;
  }
  return deployment.waves.front();
}

std::shared_ptr<const Task> widened(Task task) {
  task.key.graph.wide_autoencoder = true;
  return std::make_shared<const Task>(std::move(task));
}

}  // namespace

Scheduler::Scheduler(ModelCache& models, Hardware& hardware, std::shared_ptr<WeightStore> store, Policy policy)
    : models_(models),
      hardware_(hardware),
      policy_(std::move(policy)),
      pool_(hardware, std::move(store), [this] { wake(); },
            {std::bind_front(&Scheduler::retry_wider, this), std::bind_front(&Scheduler::keep_wider, this)}) {}

Scheduler::~Scheduler() {
  thread_.post([this] {
    batches_.clear();
    pool_.drain();
  });
}

void Scheduler::post(std::function<void()> change) {
  thread_.post([this, change = std::move(change)] {
    change();
    schedule();
  });
}

void Scheduler::add(std::shared_ptr<Batch> batch, std::vector<ImageTask> images) {
  post([this, batch = std::move(batch), images = std::move(images)] {
    batches_.push_back({batch, {images.begin(), images.end()}});
  });
}

void Scheduler::set_policy(Policy policy) {
  post([this, policy = std::move(policy)] {
    policy_ = policy;
    forget_plans();
  });
}

void Scheduler::set_backlog(int images) {
  post([this, images] { backlog_ = images; });
}

void Scheduler::wake() {
  post([] {});
}

void Scheduler::forget_plans() {
  arrangement_ = {};
  plans_.clear();
  executables_.clear();
}

// One image at a time, so that what has been posted meanwhile is seen before the next.
void Scheduler::schedule() {
  const ReplicaPool::Status status = pool_.status();
  if (status.out_of_memory) return recover_from(status.out_of_memory);
  batches_.remove_if([](const QueuedBatch& queued) { return queued.batch->has_failed(); });
  if (batches_.empty() || status.waiting_images >= arrangement_.lookahead) return;

  const auto queued = next_batch();
  try {
    widen_if_overflowing(*queued);
    arrange(*queued, status);
    pool_.add(prepare(*queued));
  } catch (const std::exception&) {
    queued->batch->fail(std::current_exception());
  }
  queued->has_started = true;
  queued->images.pop_front();
  batches_.splice(batches_.end(), batches_, queued);
  if (queued->images.empty()) batches_.erase(queued);
  wake();
}

std::list<Scheduler::QueuedBatch>::iterator Scheduler::next_batch() {
  const auto weights_of = [](const QueuedBatch& queued) { return queued.images.front().task->weights; };
  auto next = std::ranges::find(batches_, last_weights_.lock(), weights_of);
  if (next == batches_.end() || overtakes_ == kMaxOvertakes) next = batches_.begin();
  overtakes_ = next == batches_.begin() ? 0 : overtakes_ + 1;
  last_weights_ = weights_of(*next);
  return next;
}

void Scheduler::arrange(QueuedBatch& queued, const ReplicaPool::Status& status) {
  const Task& task = *queued.images.front().task;
  // The batch is sorted by plan, and each plan is arranged for its own images. Replicas take any side by side.
  const bool replicates = policy_.mode == Mode::Replicate;
  const auto same_plan = [&](const ImageTask& image) { return replicates || image.task->key == task.key; };
  const auto own = static_cast<int>(std::ranges::partition_point(queued.images, same_plan) - queued.images.begin());
  int others = backlog_;
  for (const QueuedBatch& other : batches_) others += &other == &queued ? 0 : static_cast<int>(other.images.size());
  const int images_left = own + others;
  if (arrangement_.images_left == images_left && arrangement_.key == task.key) return;

  const int devices = static_cast<int>(hardware_.ids().size());
  int images = images_left;
  // An image that could start on idle devices now should not wait for a plan that takes the busy ones too.
  if (!queued.has_started && status.busy_devices < devices) images += status.busy_replicas + status.waiting_images;
  const bool is_changing = others > 0 || images > images_left || arrangement_.images_left > 0;
  const bool takes_turns = policy_.balance == Balance::RoundRobin && policy_.mode != Mode::Auto;
  if (takes_turns || (replicates && is_changing)) images = std::max(images, devices);
  // Lengths of queue and numbers of steps are rounded, so that few plans serve them all.
  if (is_changing && images > devices) images = kLongQueue * devices;
  // A changing queue is arranged again for almost every image, so only the next one is looked at.
  std::vector<ImageTask> known(queued.images.begin(), queued.images.begin() + (is_changing ? 1 : own));
  const Task mean = mean_task(known);
  std::vector<int> rounded_calls = mean.model_calls;
  for (int& calls : rounded_calls) calls = static_cast<int>(std::bit_ceil(static_cast<unsigned>(calls)));

  const auto plan_for = [&](int count) -> const CachedPlan& {
    return plans_.get({task.key, rounded_calls, count}, [&] {
      return CachedPlan{std::make_shared<const Deployment>(deploy(mean, count, hardware_, policy_)), length_of(mean)};
    });
  };
  // One device has one plan for a queue of any length, unless waiting images can share the weights that it streams.
  if (is_changing && devices == 1 && !plan_for(1).deployment->waves.front().groups.front().streams()) images = 1;
  const CachedPlan& plan = plan_for(images);
  if (!is_changing || plan.deployment != arrangement_.plan.deployment) {
    PlanSummary summary(hardware_.profiles());
    summary.add(*plan.deployment, images);
    summary.is_for_a_changing_queue = is_changing;
    queued.batch->notify(&Callbacks::on_plan, std::move(summary));
  }
  arrangement_ = {task.key, plan, images_left};
  if (replicates || takes_turns) return;
  order_by_length(known, *plan.deployment);
  std::ranges::move(known, queued.images.begin());
}

PreparedImage Scheduler::prepare(QueuedBatch& queued) {
  PreparedImage image{queued.images.front(), queued.batch};
  const Task& task = *image.task;
  if (!image.pictures && queued.decoded_task != image.task) {
    queued.decoded = models_.decode(task);
    queued.decoded_task = image.task;
  }
  if (!task.key.spec->upscaler()) {
    image.inputs = std::make_unique<ImageInputs>(
        task.key.spec->family(), task.model->tokenizers, task.model->weights.tensors(), image.request(),
        image.pictures ? *image.pictures : queued.decoded, task.key.graph.previews);
  }
  image.images_left = arrangement_.images_left--;
  image.balance = policy_.balance;
  const Wave& wave = wave_for(*arrangement_.plan.deployment, image.images_left);
  const double effort = static_cast<double>(length_of(task)) / arrangement_.plan.length;
  image.amortized_seconds = effort * wave.seconds / wave.images;
  arrangement_.lookahead = 0;
  for (const Group& group : wave.groups) {
    const auto executable = executables_.get(
        {task.key, group.ids(), group.plan->mesh, group.plan->splits_rows, group.plan->slots},
        [&] { return std::make_shared<Executable>(group.plan, task.key.spec->upscaler().has_value()); });
    image.candidates.push_back({executable, effort * group.seconds.back()});
    arrangement_.lookahead += group.plan->slots;
  }
  if (image.inputs) image.inputs->prefill(wave.groups.front().plan->graph);
  return image;
}

// Another program has taken memory since the devices were opened.
void Scheduler::recover_from(const std::exception_ptr& out_of_memory) {
  std::deque<PreparedImage> unstarted = pool_.drain();
  forget_plans();
  const bool was_retried = std::exchange(retried_, unstarted.front().batch).lock() == unstarted.front().batch;
  try {
    if (!hardware_.shrink_limits(/*by_a_step=*/was_retried) && was_retried) std::rethrow_exception(out_of_memory);
  } catch (const std::exception&) {
    unstarted.front().batch->fail(std::current_exception());
  }
  for (; !unstarted.empty(); unstarted.pop_back()) put_back(unstarted.back().batch, unstarted.back());
  wake();
}

void Scheduler::put_back(const std::shared_ptr<Batch>& batch, const ImageTask& image) {
  auto queued = std::ranges::find(batches_, batch, &QueuedBatch::batch);
  if (queued == batches_.end()) queued = batches_.insert(batches_.begin(), {batch});
  queued->images.push_front(image);
}

// A damaged LoRA gives such values too. So a model is blamed only once a wider autoencoder has mended its picture.
void Scheduler::keep_wider(std::shared_ptr<const Model> model) {
  post([this, model = std::move(model)] {
    std::erase_if(overflowing_, [](const std::weak_ptr<const Model>& each) { return each.expired(); });
    overflowing_.insert(model);
  });
}

void Scheduler::retry_wider(std::shared_ptr<Batch> batch, ImageTask image) {
  post([this, batch = std::move(batch), image = std::move(image)]() mutable {
    log::info("{} gave values that are not finite, so it draws again with its VAE in {}.", image.task->model->name,
              name_of(image.task->key.spec->precisions().wide_autoencoder.value()));
    image.task = widened(*image.task);
    put_back(batch, image);
  });
}

void Scheduler::widen_if_overflowing(QueuedBatch& queued) const {
  const std::shared_ptr<const Task> narrow = queued.images.front().task;
  if (narrow->key.graph.wide_autoencoder || !overflowing_.contains(narrow->model)) return;
  const std::shared_ptr<const Task> wide = widened(*narrow);
  for (auto image = queued.images.begin(); image != queued.images.end() && image->task == narrow; ++image) {
    image->task = wide;
  }
}

}  // namespace tandem
