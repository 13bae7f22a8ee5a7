#include "engine/replica.h"

#include <algorithm>

#include "base/error.h"
#include "engine/pixels.h"

namespace tandem {
namespace {

/// When a turn has been queued, those this far behind it are known to be done.
constexpr int kTurnsAhead = 2;

}  // namespace

bool Replica::is_loaded_for(const Assignment& assignment) const {
  return runner_ && assignment.executable == executable_ && assignment.task->weights == weights_;
}

// Other weights under the same plan keep its addresses and its programs, and only the weight groups that differ are
// sent.
void Replica::load(const Assignment& assignment) {
  if (is_loaded_for(assignment)) return;
  deliver();
  runner_.reset();
  executable_ = assignment.executable;
  weights_ = assignment.task->weights;
  std::vector<OpenDevice*> devices;
  for (const DevicePlan& device : plan().devices) devices.push_back(&context_.hardware.device(device.profile.id));
  runner_.emplace(*executable_, *weights_, devices, context_.hardware.backend(), context_.store, [&](int64_t bytes) {
    context_.events.check();
    context_.events.loaded_bytes += bytes;
  });
  slots_ = std::vector<Slot>(plan().slots);
  for (size_t i = 0; i < devices.size(); ++i) {
    const Device& device = *devices[i]->device;
    const Usage now{plan().devices[i], device.arena().bytes + device.info().capabilities.context_bytes};
    if (Usage& most = usage_[now.planned.profile.id]; now.peak_bytes > most.peak_bytes) most = now;
  }
}

void Replica::add_usage(std::span<Usage> devices) const {
  for (Usage& device : devices) {
    const auto used = usage_.find(device.planned.profile.id);
    if (used != usage_.end() && used->second.peak_bytes > device.peak_bytes) device = used->second;
  }
}

int Replica::occupied_slots() const {
  return static_cast<int>(std::ranges::count_if(slots_, [](const Slot& slot) { return slot.job.has_value(); }));
}

void Replica::work(const Take& take) {
  try {
    for (fill_slots(take); occupied_slots() > 0; fill_slots(take)) take_turn();
  } catch (const Cancelled&) {
    deliver();  // An image that is being decoded is as good as made.
    throw;
  }
  deliver();
}

void Replica::fill_slots(const Take& take) {
  // Another plan, or other weights, wait for the slots to empty.
  const auto suits = [&](const Assignment& next) { return occupied_slots() == 0 || is_loaded_for(next); };
  while (slots_.empty() || occupied_slots() < std::ssize(slots_)) {
    const std::optional<Assignment> next = take(suits);
    if (!next) return;
    admit(*next);
  }
}

void Replica::admit(const Assignment& assignment) {
  const Task& task = *assignment.task;
  const Plan& next = *assignment.executable->plan;
  ImageStarted start{task.index, task.request, task.steps, next.device_ids()};
  for (const DevicePlan& device : next.devices) start.planned_bytes.push_back(device.planned_bytes());
  context_.events.post(std::move(start));
  try {
    ImageInputs job = context_.models.job(task);
    load(assignment);
    *std::ranges::find_if(slots_, [](const Slot& slot) { return !slot.job; }) = {assignment.task, std::move(job)};
  } catch (const InputError&) {
    context_.events.post(ImageError{task.index, std::current_exception()});
  }
}

// One turn for every seated image. The last stage's result is collected a turn late, when the next image's first step
// is already queued, so the devices never wait for the host.
void Replica::take_turn() {
  for (Slot& slot : slots_) {
    if (!slot.job || !context_.events.is_cancelled(slot.task->index)) continue;
    context_.events.post(ImageError{std::exchange(slot.task, {})->index, std::make_exception_ptr(Cancelled())});
    slot.job.reset();
  }
  const int stages = static_cast<int>(plan().graph.stages.size());
  for (int stage = 0; stage < stages; ++stage) {
    if (stage + 1 == stages) deliver();
    context_.events.check();
    advance(stage);
  }
}

void Replica::advance(int stage) {
  const bool loops = plan().graph.stages[stage].loops;
  std::vector<int> here;
  SlotMask due = 0;
  for (int i = 0; i < std::ssize(slots_); ++i) {
    if (!slots_[i].job || slots_[i].stage != stage) continue;
    here.push_back(i);
    if (loops && slots_[i].task->model_calls[slots_[i].leg] == 0) continue;
    due |= 1U << i;
    if (loops) tell_steps(i);
  }
  if (due != 0) {
    runner_->run_stage(stage, due, [&](int slot, const Tensor& input, std::span<std::byte> target) {
      slots_[slot].job->fill(input, slots_[slot].turn, target);
    });
  }
  for (const int i : here) {
    Slot& slot = slots_[i];
    if (loops && (due >> i & 1) != 0) {
      ++slot.model_calls;
      if (++slot.turn < slot.task->model_calls[slot.leg]) continue;
    }
    move_on(i);
  }
}

// A turn begins by handing back the preview of the one before. The next turn's input would wait for as much anyway, so
// reading it here neither holds up the devices nor races with them.
void Replica::tell_steps(int index) {
  Slot& slot = slots_[index];
  const int done = slot.job->steps_in(slot.model_calls + 1 - kTurnsAhead);
  if (done == slot.steps_told) return;
  ImageProgress steps{slot.task->index, done, slot.task->steps};
  if (slot.task->layout.shape.previews && slot.turn >= kTurnsAhead) {
    const Runner::Result latents = runner_->output(Port{Port::Kind::Preview, slot.leg}.name(), index);
    steps.preview = to_preview(latents.tensor, latents.data, slot.task->layout.spec->config().vae);
  }
  context_.events.steps_done += done - std::exchange(slot.steps_told, done);
  context_.events.post(std::move(steps));
}

void Replica::move_on(int index) {
  Slot& slot = slots_[index];
  if (plan().graph.stages[slot.stage].loops) ++slot.leg;
  slot.turn = 0;
  if (++slot.stage < std::ssize(plan().graph.stages)) return;
  leavers_.push_back({index, std::move(slot.task), slot.steps_told, slot.watch, slot.job->patch()});
  slot.job.reset();
}

void Replica::deliver() {
  for (const auto& [slot, task, steps_told, watch, patch] : std::exchange(leavers_, {})) {
    const Runner::Result result = runner_->output(Port{Port::Kind::Image}.name(), slot);
    slots_[slot].watch = {};  // Its successor's work was only queued until now.
    context_.events.steps_done += task->steps - steps_told;
    context_.events.post(ImageProgress{task->index, task->steps, task->steps});
    EngineEvent outcome;
    try {
      Image image = to_image(result.tensor, result.data);
      if (patch) image = patch->lay_back(image);
      outcome = ImageResult{task->index,         task->request,   task->model->name(), std::move(image),
                            plan().device_ids(), watch.seconds(), task->notes};
    } catch (const Error&) {
      outcome = ImageError{task->index, std::current_exception()};
    }
    context_.events.post(std::move(outcome));
  }
}

}  // namespace tandem
