// A family of devices. Each back end is a library of its own that is loaded when it is needed, so the program starts
// on a machine without NVIDIA's libraries.
#pragma once

#include <limits>
#include <memory>
#include <string_view>
#include <vector>

#include "backend/device.h"
#include "base/system.h"

namespace tandem {

enum class BackendKind { Cpu, Cuda };

struct BackendOptions {
  /// The SMs of each slice of the first card, or the threads of each slice of the CPU, where 0 is an even share.
  /// Empty for whole devices.
  std::vector<int> slices;
  /// Slows each device's uploads and downloads to this many bytes a second. Zero for no limit.
  double link_limit = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  /// The devices as they are now, in the order of their ids. It takes no memory on them.
  virtual std::vector<DeviceInfo> devices() = 0;
  /// The device must not outlive its back end.
  virtual std::unique_ptr<Device> open(int id) = 0;

  /// Locks host memory so that copies can overlap compute. Copies still work where this fails, only slower.
  virtual bool pin(const Buffer& /*memory*/) { return true; }
  virtual void unpin(const Buffer& /*memory*/) {}
  virtual bool is_under_wsl2() const { return is_wsl2(); }
  /// What was pinned when pinning last failed. Under WSL2 that can be less than 1 GiB.
  virtual int64_t pinning_limit() const { return std::numeric_limits<int64_t>::max(); }
};

/// Throws an error that names the cause and the fix where the back end cannot be used.
std::unique_ptr<Backend> load_backend(BackendKind kind, const BackendOptions& options);

/// Reads "cuda:2x16", "cuda:16,8", "cpu:3" or "cpu:4,2" into `options`.
BackendKind parse_slices(std::string_view text, BackendOptions& options);

}  // namespace tandem

/// The one symbol that a back end's library exports.
extern "C" [[gnu::visibility("default")]] tandem::Backend* tandem_make_backend(const tandem::BackendOptions& options);
