// The CPU as one device, or as slices that share out its threads and memory.
#pragma once

#include "backend/backend.h"

namespace tandem::cpu {

class CpuBackend : public Backend {
 public:
  explicit CpuBackend(const BackendOptions& options);

  std::vector<DeviceInfo> devices() override { return devices_; }
  std::unique_ptr<Device> open(int id) override;

 private:
  std::vector<int> threads_;
  std::vector<DeviceInfo> devices_;
  double link_limit_;
};

}  // namespace tandem::cpu
