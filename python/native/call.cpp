#include "native/call.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/system.h"

namespace tandem::python {

Call::Call() : bell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!bell_) throw Error("cannot start a call: {}", system_message(errno));
}

std::vector<Call::Event> Call::collect() {
  const std::scoped_lock lock(mutex_);
  if (events_.empty() && error_) std::rethrow_exception(error_);
  eventfd_t rings = 0;
  if (!error_) eventfd_read(bell_.get(), &rings);
  return std::exchange(events_, {});
}

void Call::check() {
  const std::scoped_lock lock(mutex_);
  if (error_) std::rethrow_exception(error_);
}

void Call::post(Event event) {
  const std::scoped_lock lock(mutex_);
  if (error_) return;
  if (auto* steps = std::get_if<ImageProgress>(&event)) {
    const auto earlier = std::ranges::find_if(events_, [&](const Event& other) {
      return std::holds_alternative<ImageProgress>(other) && std::get<ImageProgress>(other).index == steps->index;
    });
    if (earlier != events_.end()) {
      if (!steps->preview) steps->preview = std::move(std::get<ImageProgress>(*earlier).preview);
      events_.erase(earlier);
    }
  }
  events_.push_back(std::move(event));
  eventfd_write(bell_.get(), 1);
}

void Call::fail(std::exception_ptr error) {
  const std::scoped_lock lock(mutex_);
  if (!error_) error_ = std::move(error);
  eventfd_write(bell_.get(), 1);
}

bool Call::has_failed() {
  const std::scoped_lock lock(mutex_);
  return error_ != nullptr;
}

}  // namespace tandem::python
