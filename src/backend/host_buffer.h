// Host memory that devices copy to and from: pinned where the system allows it.
#pragma once

#include "backend/backend.h"

namespace tandem {

class HostBuffer {
 public:
  /// Throws MemoryError. The back end must outlive it.
  HostBuffer(Backend& backend, int64_t bytes);
  HostBuffer(const HostBuffer&) = delete;
  HostBuffer& operator=(const HostBuffer&) = delete;
  ~HostBuffer();

  const Buffer& buffer() const { return buffer_; }
  bool is_pinned() const { return pinned_; }

 private:
  Backend& backend_;
  Buffer buffer_;
  bool pinned_ = false;
};

}  // namespace tandem
