#include "native/call.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/system.h"

namespace tandem::python {

Call::Call() : event_descriptor_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!event_descriptor_) throw Error("cannot start a call: {}", system_message(errno));
}

std::shared_ptr<Call> Call::submit(Engine& engine, BatchRequest request) {
  auto call = std::make_shared<Call>();
  const auto post = [call](auto event) { call->post(std::move(event)); };
  const auto on_end = [call](const std::exception_ptr& error) {
    if (error) call->fail(error);
  };
  call->batch_ =
      engine.submit(std::move(request), {.on_start = post, .on_progress = post, .on_result = post, .on_end = on_end});
  return call;
}

std::vector<Call::Event> Call::collect() {
  const std::scoped_lock lock(mutex_);
  if (events_.empty() && error_) std::rethrow_exception(error_);
  eventfd_t count = 0;
  if (!error_) eventfd_read(event_descriptor_.get(), &count);
  return std::exchange(events_, {});
}

void Call::check() {
  const std::scoped_lock lock(mutex_);
  if (error_) std::rethrow_exception(error_);
}

void Call::post(Event event) {
  const std::scoped_lock lock(mutex_);
  if (error_) return;
  if (auto* progress = std::get_if<ImageProgress>(&event)) {
    const auto earlier = std::ranges::find_if(events_, [&](const Event& other) {
      return std::holds_alternative<ImageProgress>(other) && std::get<ImageProgress>(other).index == progress->index;
    });
    if (earlier != events_.end()) {
      if (!progress->preview) progress->preview = std::move(std::get<ImageProgress>(*earlier).preview);
      events_.erase(earlier);
    }
  }
  events_.push_back(std::move(event));
  eventfd_write(event_descriptor_.get(), 1);
}

void Call::fail(std::exception_ptr error) {
  const std::scoped_lock lock(mutex_);
  if (!error_) error_ = std::move(error);
  eventfd_write(event_descriptor_.get(), 1);
}

void Call::cancel() {
  fail(std::make_exception_ptr(Cancelled()));
  batch_->cancel();
}

}  // namespace tandem::python
