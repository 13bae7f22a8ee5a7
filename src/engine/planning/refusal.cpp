#include "engine/planning/refusal.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"

namespace tandem {
namespace {

/// Rounded up, so that it can be typed back in.
std::string as_option(int64_t bytes) { return formatted("{}MiB", ceil_div(bytes, kMiB)); }

}  // namespace

std::optional<Size> largest_smaller_size(PlanKey key, std::span<const DeviceProfile> devices, const HostProfile& host,
                                         const Policy& policy) {
  constexpr int kStep = 64;
  GraphKey& shape = key.graph;
  const Size asked = shape.size;
  const std::optional<Size> first_pass = shape.first_pass_size;
  const int longer = std::max(asked.width, asked.height);
  const int multiple = key.spec->upscaler() ? 1 : key.spec->family().defaults({}).side_multiple;
  std::optional<Size> largest;
  for (int fitting = 0, failing = static_cast<int>(ceil_div(longer, kStep)); failing - fitting > 1;) {
    const int middle = (fitting + failing) / 2;
    const auto scaled = [&](int side) {
      return std::max(kMinSide, side * middle * kStep / longer / multiple * multiple);
    };
    shape.size = {scaled(asked.width), scaled(asked.height)};
    if (first_pass)
      shape.first_pass_size = {std::min(first_pass->width, shape.size.width),
                               std::min(first_pass->height, shape.size.height)};
    if (fits(key.least_work(), devices, host, policy)) {
      fitting = middle;
      largest = shape.size;
    } else {
      failing = middle;
    }
  }
  return largest;
}

DoesNotFit explain_refusal(const PlanKey& key, const Infeasible& refusal, std::span<const DeviceProfile> devices,
                           const HostProfile& host, const Policy& policy) {
  std::vector<std::string> limits;
  for (const DeviceProfile& device : devices) limits.push_back(format_bytes(device.limit_bytes));
  std::vector<std::string> needs;
  if (refusal.minimum_bytes > 0)
    needs.push_back(formatted("at least {} on a device", as_option(refusal.minimum_bytes)));
  const auto& other = refusal.with_more_host;
  if (other && (refusal.minimum_bytes == 0 || other->device_bytes < refusal.minimum_bytes)) {
    const std::string device = other->device_bytes > 0 ? as_option(other->device_bytes) + " on a device with " : "";
    needs.push_back(formatted("{}{} of host memory, where the limit (cpu=) is {}", device, as_option(other->host_bytes),
                              format_bytes(host.limit_bytes)));
  }
  const std::optional<Size> largest = largest_smaller_size(key, devices, host, policy);
  return {formatted("{} does not fit in {}: it needs {}. {}", to_string(key.graph.size), join(limits, " + "),
                    join(needs, ", or "),
                    largest ? formatted("The largest size that fits is {}.", to_string(*largest)) : "No size fits."),
          refusal.minimum_bytes > 0 || !other ? refusal.minimum_bytes : other->device_bytes, largest};
}

}  // namespace tandem
