#include "engine/crew.h"

#include <algorithm>

#include "base/error.h"
#include "engine/pixels.h"

namespace tandem {
namespace {

/// When a turn has been queued, those this far behind it are known to be done.
constexpr int kTurnsAhead = 2;

}  // namespace

bool Crew::is_loaded_for(const Assignment& assignment) const {
  return runner_ && assignment.executable == executable_ && assignment.task->weights == weights_;
}

// Other weights under the same plan keep its addresses and its programs, and only the bundles that differ are sent.
void Crew::load(const Assignment& assignment) {
  if (is_loaded_for(assignment)) return;
  deliver();
  runner_.reset();
  executable_ = assignment.executable;
  weights_ = assignment.task->weights;
  std::vector<OpenDevice*> devices;
  for (const DevicePlan& device : plan().devices) devices.push_back(&workshop_.hardware.device(device.profile.id));
  runner_.emplace(*executable_, *weights_, devices, workshop_.hardware.backend(), workshop_.store, [&](int64_t bytes) {
    workshop_.mailbox.check();
    workshop_.mailbox.loaded_bytes += bytes;
  });
  seats_ = std::vector<Seat>(plan().seats);
  for (size_t i = 0; i < devices.size(); ++i) {
    const Device& device = *devices[i]->device;
    const Usage now{plan().devices[i], device.arena().bytes + device.info().capabilities.context_bytes};
    if (Usage& most = usage_[now.planned.profile.id]; now.peak_bytes > most.peak_bytes) most = now;
  }
}

void Crew::add_usage(std::span<Usage> devices) const {
  for (Usage& device : devices) {
    const auto used = usage_.find(device.planned.profile.id);
    if (used != usage_.end() && used->second.peak_bytes > device.peak_bytes) device = used->second;
  }
}

int Crew::occupied_seats() const {
  return static_cast<int>(std::ranges::count_if(seats_, [](const Seat& seat) { return seat.job.has_value(); }));
}

void Crew::work(const Take& take) {
  try {
    for (fill_seats(take); occupied_seats() > 0; fill_seats(take)) take_turn();
  } catch (const Cancelled&) {
    deliver();  // An image that is being decoded is as good as made.
    throw;
  }
  deliver();
}

void Crew::fill_seats(const Take& take) {
  // Another plan, or other weights, wait for the seats to empty.
  const auto suits = [&](const Assignment& next) { return occupied_seats() == 0 || is_loaded_for(next); };
  while (seats_.empty() || occupied_seats() < std::ssize(seats_)) {
    const std::optional<Assignment> next = take(suits);
    if (!next) return;
    admit(*next);
  }
}

void Crew::admit(const Assignment& assignment) {
  const Task& task = *assignment.task;
  const Plan& next = *assignment.executable->plan;
  Start start{task.index, task.request, task.steps, next.device_ids()};
  for (const DevicePlan& device : next.devices) start.planned_bytes.push_back(device.planned_bytes());
  workshop_.mailbox.post(std::move(start));
  try {
    ImageJob job = workshop_.library.job(task);
    load(assignment);
    *std::ranges::find_if(seats_, [](const Seat& seat) { return !seat.job; }) = {assignment.task, std::move(job)};
  } catch (const InputError&) {
    workshop_.mailbox.post(Failure{task.index, std::current_exception()});
  }
}

// One turn for every seated image. The last stage's result is collected a turn late, when the next image's first step
// is already queued, so the devices never wait for the host.
void Crew::take_turn() {
  for (Seat& seat : seats_) {
    if (!seat.job || !workshop_.mailbox.is_cancelled(seat.task->index)) continue;
    workshop_.mailbox.post(Failure{std::exchange(seat.task, {})->index, std::make_exception_ptr(Cancelled())});
    seat.job.reset();
  }
  const int stages = static_cast<int>(plan().graph.stages.size());
  for (int stage = 0; stage < stages; ++stage) {
    if (stage + 1 == stages) deliver();
    workshop_.mailbox.check();
    advance(stage);
  }
}

void Crew::advance(int stage) {
  const bool loops = plan().graph.stages[stage].loops;
  std::vector<int> here;
  Seats due = 0;
  for (int i = 0; i < std::ssize(seats_); ++i) {
    if (!seats_[i].job || seats_[i].stage != stage) continue;
    here.push_back(i);
    if (loops && seats_[i].task->turns[seats_[i].leg] == 0) continue;
    due |= 1U << i;
    if (loops) tell_steps(i);
  }
  if (due != 0) {
    runner_->run_stage(stage, due, [&](int seat, const Tensor& input, std::span<std::byte> target) {
      seats_[seat].job->fill(input, seats_[seat].turn, target);
    });
  }
  for (const int i : here) {
    Seat& seat = seats_[i];
    if (loops && (due >> i & 1) != 0) {
      ++seat.turns;
      if (++seat.turn < seat.task->turns[seat.leg]) continue;
    }
    move_on(i);
  }
}

// A turn begins by handing back the preview of the one before. The next turn's input would wait for as much anyway, so
// reading it here neither holds up the devices nor races with them.
void Crew::tell_steps(int index) {
  Seat& seat = seats_[index];
  const int done = seat.job->steps_in(seat.turns + 1 - kTurnsAhead);
  if (done == seat.steps_told) return;
  Steps steps{seat.task->index, done, seat.task->steps};
  if (seat.task->layout.shape.previews && seat.turn >= kTurnsAhead) {
    const Runner::Result latents = runner_->output(Port{Port::Kind::Preview, seat.leg}.name(), index);
    steps.preview = to_preview(latents.tensor, latents.data, seat.task->layout.blueprint->config().vae);
  }
  workshop_.mailbox.steps_done += done - std::exchange(seat.steps_told, done);
  workshop_.mailbox.post(std::move(steps));
}

void Crew::move_on(int index) {
  Seat& seat = seats_[index];
  if (plan().graph.stages[seat.stage].loops) ++seat.leg;
  seat.turn = 0;
  if (++seat.stage < std::ssize(plan().graph.stages)) return;
  leavers_.push_back({index, std::move(seat.task), seat.steps_told, seat.watch, seat.job->patch()});
  seat.job.reset();
}

void Crew::deliver() {
  for (const auto& [seat, task, steps_told, watch, patch] : std::exchange(leavers_, {})) {
    const Runner::Result result = runner_->output(Port{Port::Kind::Image}.name(), seat);
    seats_[seat].watch = {};  // Its successor's work was only queued until now.
    workshop_.mailbox.steps_done += task->steps - steps_told;
    workshop_.mailbox.post(Steps{task->index, task->steps, task->steps});
    News outcome;
    try {
      Image image = to_image(result.tensor, result.data);
      if (patch) image = patch->lay_back(image);
      outcome = Picture{task->index,         task->request,   task->model->name(), std::move(image),
                        plan().device_ids(), watch.seconds(), task->notes};
    } catch (const Error&) {
      outcome = Failure{task->index, std::current_exception()};
    }
    workshop_.mailbox.post(std::move(outcome));
  }
}

}  // namespace tandem
