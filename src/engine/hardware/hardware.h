// The devices that the user chose: listed, opened, measured, and given their limits.
#pragma once

#include <mutex>

#include "engine/hardware/memory_caps.h"
#include "engine/options.h"
#include "runtime/runner.h"

namespace tandem {

/// Thread-safe. An open device is for one replica at a time.
class Hardware {
 public:
  /// Loads the back end that the options call for, unless one is given. It opens no device yet.
  explicit Hardware(const HardwareOptions& options, std::unique_ptr<Backend> backend = nullptr);

  /// As they were at the start. Empty for simulated cards.
  const std::vector<DeviceInfo>& devices() const { return devices_; }
  std::vector<int> ids() const;
  int64_t limit_bytes(int id) const;
  /// A device that does not compute in this type, if there is one.
  const DeviceProfile* first_without(DType dtype) const;

  /// The first call opens and probes the devices.
  std::vector<DeviceProfile> profiles();
  HostProfile host() const;
  /// Measures the disk that holds `file`. Returns whether that changed the host's profile.
  bool calibrate_disk(const File& file);
  /// Lets the next process plan for a limit on pinned memory that this one has met.
  void keep_pinning_limit() const;
  /// Makes the next process measure these devices again.
  void forget_rates() const;
  /// After an allocation has failed, and with no replica left: gives back every arena, and lowers the limits to what is
  /// free now. With `by_a_step` a card that refused memory which seems free, as under WSL2, gets a little less than it
  /// refused. Returns whether any limit fell.
  bool shrink_limits(bool by_a_step);

  Backend& backend() { return *backend_; }
  /// For what may outlive this.
  const std::shared_ptr<Backend>& shared_backend() const { return backend_; }
  OpenDevice& device(int id) { return open_.at(id); }

 private:
  void select(std::string_view list);
  void leave_out_unusable();
  void set_limits(const MemoryCaps& caps, bool is_plain_cpu);
  void open();

  double link_limit_ = 0;
  std::shared_ptr<Backend> backend_;
  std::vector<DeviceInfo> devices_;
  /// For the limits and rates, which change after the constructor.
  mutable std::mutex mutex_;
  std::vector<DeviceProfile> profiles_;
  HostProfile host_;
  bool disk_measured_ = false;
  std::map<int, OpenDevice> open_;
};

}  // namespace tandem
