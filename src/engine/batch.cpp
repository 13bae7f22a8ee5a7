#include "engine/batch.h"

#include "base/error.h"

namespace tandem {

void BatchHandle::cancel() { fail(std::make_exception_ptr(Cancelled())); }

void BatchHandle::fail(std::exception_ptr error) {
  const std::scoped_lock lock(mutex_);
  if (error_) return;
  error_ = std::move(error);
  if (on_failure_) on_failure_();
}

void BatchHandle::call(const std::function<void(Callbacks&)>& event) {
  try {
    event(callbacks_);
  } catch (const std::exception&) {
    fail(std::current_exception());
  }
}

void BatchHandle::end() {
  const auto first_error = [this] {
    const std::scoped_lock lock(mutex_);
    return error_;
  };
  call([&](Callbacks& callbacks) {
    if (callbacks.on_end) callbacks.on_end(first_error());
  });
  callbacks_ = {};  // They may hold this handle.
  if (const std::exception_ptr error = first_error()) return outcome_.set_exception(error);
  outcome_.set_value();
}

Batch::Batch(Callbacks callbacks, SerialQueue& callback_thread, const std::atomic<bool>& closing,
             std::function<void()> on_failure)
    : callback_thread_(callback_thread), closing_(closing) {
  handle_->callbacks_ = std::move(callbacks);
  handle_->on_failure_ = std::move(on_failure);
}

Batch::Batch(Callbacks callbacks, SerialQueue& callback_thread, std::shared_ptr<Batch> parent,
             std::function<void()> on_failure)
    : Batch(std::move(callbacks), callback_thread, parent->closing_, std::move(on_failure)) {
  parent_ = std::move(parent);
}

Batch::~Batch() {
  {
    const std::scoped_lock lock(handle_->mutex_);
    handle_->on_failure_ = nullptr;
  }
  if (closing_) handle_->cancel();
  callback_thread_.post([handle = handle_] { handle->end(); });
}

bool Batch::has_failed() const {
  if (parent_ && parent_->has_failed()) return true;
  const std::scoped_lock lock(handle_->mutex_);
  return closing_ || handle_->error_;
}

void Batch::check() const {
  if (has_failed()) throw Cancelled();
}

void Batch::post(std::function<void(Callbacks&)> event, int cost) {
  callback_thread_.post([handle = handle_, event = std::move(event)] { handle->call(event); }, cost);
}

}  // namespace tandem
