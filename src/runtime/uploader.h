// Puts a weight group in a device's upload stream.
#pragma once

#include "runtime/weight_store.h"

namespace tandem {

/// What is not in pinned memory passes through two small buffers, one being read while the other is sent. So loading
/// never stages more than that, however large the checkpoint.
class Uploader {
 public:
  Uploader(Device& device, WeightStore& store, int64_t buffer_bytes);

  void upload(const HostWeights& host_weights, const Buffer& target);

 private:
  Device& device_;
  int64_t buffer_bytes_;
  std::unique_ptr<HostBuffer> buffers_;
  std::array<std::unique_ptr<Event>, 2> sent_;
  int next_ = 0;
};

}  // namespace tandem
