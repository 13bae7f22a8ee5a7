#include "engine/crew.h"

#include <algorithm>

#include "base/error.h"
#include "engine/pixels.h"

namespace tandem {
namespace {

/// When a step has been queued, those this far behind it are known to be done.
constexpr int kStepsAhead = 2;

}  // namespace

Crew::Crew(const Batch& batch, Executables executables) : batch_(batch), executables_(std::move(executables)) {}

void Crew::load(const ImageShape& shape) {
  if (runner_ && shape == shape_) return;
  deliver();
  runner_.reset();
  shape_ = shape;
  std::vector<OpenDevice*> devices;
  for (const DevicePlan& device : plan().devices) devices.push_back(&batch_.hardware.device(device.profile.id));
  runner_.emplace(*executables_.at(shape), batch_.model.weights(), devices, batch_.hardware.backend(), batch_.store,
                  [&](int64_t bytes) {
                    batch_.mailbox.check();
                    batch_.mailbox.loaded_bytes += bytes;
                  });
  seats_ = std::vector<Seat>(plan().seats);
  for (size_t i = 0; i < devices.size(); ++i) {
    const Device& device = *devices[i]->device;
    usage_.push_back({plan().devices[i], device.arena().bytes + device.info().capabilities.context_bytes});
  }
}

int64_t Crew::host_bytes() const {
  int64_t bytes = 0;
  for (const auto& [shape, executable] : executables_) bytes = std::max(bytes, executable->plan->fixed_host_bytes());
  return bytes;
}

void Crew::add_usage(std::span<Usage> devices) const {
  for (const Usage& used : usage_) {
    for (Usage& device : devices) {
      if (device.planned.profile.id == used.planned.profile.id && used.peak_bytes > device.peak_bytes) device = used;
    }
  }
}

bool Crew::is_idle() const {
  return std::ranges::none_of(seats_, [](const Seat& seat) { return seat.job.has_value(); });
}

void Crew::work(Dispatcher& dispatcher, int group) {
  try {
    for (fill_seats(dispatcher, group); !is_idle(); fill_seats(dispatcher, group)) take_turn();
  } catch (const Cancelled&) {
    deliver();  // An image that is being decoded is as good as made.
    throw;
  }
  deliver();
}

// One step for every seated image. The last stage's result is collected a turn late, when the next image's first step
// is already queued, so the devices never wait for the host.
void Crew::take_turn() {
  const int stages = static_cast<int>(plan().graph.stages.size());
  for (int stage = 0; stage < stages; ++stage) {
    if (stage + 1 == stages) deliver();
    batch_.mailbox.check();
    advance(stage);
  }
}

void Crew::fill_seats(Dispatcher& dispatcher, int group) {
  // NOLINTNEXTLINE(modernize-loop-convert): loading another plan replaces the seats.
  for (size_t index = 0; index < seats_.size(); ++index) {
    if (seats_[index].job) continue;
    // Another shape needs another plan, so it waits for the seats to empty.
    const auto image =
        dispatcher.take(group, [&](int next) { return is_idle() || batch_.tasks[next].shape == shape_; });
    if (!image) return;
    load(batch_.tasks[*image].shape);
    Seat& seat = seats_[index];
    seat.job.emplace(batch_.model.make_job(batch_.tasks[*image].request));
    seat.image = batch_.tasks[*image].index;
    seat.stage = seat.step = 0;
    seat.watch = {};
  }
}

void Crew::advance(int stage) {
  Seats due = 0;
  for (size_t i = 0; i < seats_.size(); ++i) due |= seats_[i].job && seats_[i].stage == stage ? 1U << i : 0;
  if (due == 0) return;
  runner_->run_stage(stage, due, [&](int seat, const Tensor& input, std::span<std::byte> target) {
    seats_[seat].job->fill(input, seats_[seat].step, target);
  });

  for (int i = 0; i < std::ssize(seats_); ++i) {
    Seat& seat = seats_[i];
    if ((due >> i & 1) == 0) continue;
    if (plan().graph.stages[stage].loops) {
      batch_.mailbox.steps_done += seat.step >= kStepsAhead ? 1 : 0;
      if (++seat.step < seat.job->request().steps) continue;
    }
    if (++seat.stage < std::ssize(plan().graph.stages)) continue;
    leavers_.push_back({i, {.index = seat.image, .request = seat.job->request()}, seat.watch});
    seat.job.reset();
  }
}

void Crew::deliver() {
  for (auto& [seat, picture, watch] : std::exchange(leavers_, {})) {
    const Runner::Result result = runner_->output(port::kImage, seat);
    seats_[seat].watch = {};  // Its successor's work was only queued until now.
    picture.image = to_image(result.tensor, result.data);
    picture.seconds = watch.seconds();
    batch_.mailbox.steps_done += std::min(kStepsAhead, picture.request.steps);
    for (const DevicePlan& device : plan().devices) picture.devices.push_back(device.profile.id);
    batch_.mailbox.post(std::move(picture));
  }
}

}  // namespace tandem
