#include "engine/hardware/memory_caps.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "plan/device_map.h"

namespace tandem {

MemoryCaps::MemoryCaps(std::string_view text) {
  if (text.empty()) return;
  for (const std::string_view item : split(text, ',')) {
    const auto sides = split(item, '=');
    const int64_t bytes = parse_bytes(sides.back(), "--max-memory");
    if (const auto bare = parse_integer(sides.back()); bare > 0 && bare < kKiB) {
      throw InputError("--max-memory {0}: that is {0} bytes; did you mean {0}GiB?", *bare);
    }
    const auto id = parse_device_id(sides.front());
    if (sides.size() == 1) {
      every_device_ = bytes;
    } else if (sides.size() == 2 && to_lower(sides.front()) == "cpu") {
      host_ = bytes;
    } else if (sides.size() == 2 && id) {
      by_id_[*id] = bytes;
    } else {
      throw InputError("--max-memory {}: write it like 6GiB or 0=10GiB,1=6GiB,cpu=16GiB", quote(item));
    }
  }
}

void MemoryCaps::check_devices(std::span<const int> ids) const {
  for (const auto& [id, bytes] : by_id_) {
    if (std::ranges::count(ids, id) == 0)
      throw InputError("--max-memory: there is no device {}; the devices are {}", id, join(ids));
  }
}

}  // namespace tandem
