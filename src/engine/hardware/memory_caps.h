// The value of --max-memory.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string_view>

namespace tandem {

class MemoryCaps {
 public:
  /// A bare size applies to every device that has none of its own.
  explicit MemoryCaps(std::string_view text);

  /// Throws an InputError if it names a device that is not among `ids`.
  void check_devices(std::span<const int> ids) const;
  std::optional<int64_t> device(int id) const { return by_id_.contains(id) ? by_id_.at(id) : every_device_; }
  std::optional<int64_t> host() const { return host_; }

 private:
  std::optional<int64_t> every_device_;
  std::optional<int64_t> host_;
  std::map<int64_t, int64_t> by_id_;
};

}  // namespace tandem
