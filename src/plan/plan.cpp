#include "plan/plan.h"

#include <algorithm>

#include "base/bytes.h"

namespace tandem {

int64_t bounce_bytes(const Plan& plan) {
  int64_t largest = 0;
  for (const Bundle& bundle : plan.bundles) largest = std::max(largest, bundle.bytes);
  return std::min(largest, 32 * kMiB);
}

int64_t fixed_host_bytes(const Plan& plan) {
  return plan.host_bytes + 2 * bounce_bytes(plan) * std::ssize(plan.devices);
}

}  // namespace tandem
