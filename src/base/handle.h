// The one owner of C handles: move-only, and released by the C function given.
#pragma once

#include <utility>

namespace tandem {

/// `Handle<cudaStream_t, cudaStreamDestroy> stream; cudaStreamCreate(stream.out());`
template <class T, auto Release, T Empty = T{}>
class Handle {
 public:
  Handle() = default;
  explicit Handle(T value) : value_(value) {}
  Handle(Handle&& other) noexcept : value_(std::exchange(other.value_, Empty)) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(value_, other.value_);
    return *this;
  }
  ~Handle() { reset(); }

  T get() const { return value_; }
  explicit operator bool() const { return value_ != Empty; }

  /// Releases what it holds, and gives the address for a C function to fill.
  T* out() {
    reset();
    return &value_;
  }

  void reset() {
    if (value_ != Empty) Release(std::exchange(value_, Empty));
  }

 private:
  T value_ = Empty;
};

}  // namespace tandem
