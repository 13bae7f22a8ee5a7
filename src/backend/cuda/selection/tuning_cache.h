// Which kernel was fastest for each shape on one kind of device. It is kept in the user's cache, so that a shape is
// measured once and later runs repeat bit for bit. It measures nothing itself.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <string>

namespace tandem::cuda {

/// Thread-safe. Identical devices share one cache, so they pick the same kernels and make identical images.
class TuningCache {
 public:
  /// `device` names the model, its share and the versions of its libraries. With `writable` false the file is only
  /// read.
  TuningCache(const std::string& device, bool writable);

  /// The name kept for `shape` if `is_offered` accepts it, or else what `measure` gives. One thread measures at a time.
  std::string choose(const std::string& shape, const std::function<bool(const std::string&)>& is_offered,
                     const std::function<std::string()>& measure);

 private:
  std::filesystem::path file_;
  bool writable_;
  std::mutex mutex_;
  std::map<std::string, std::string> choices_;
};

}  // namespace tandem::cuda
