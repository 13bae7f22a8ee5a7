// The hardware as the planner sees it: plain numbers, from a probe of real devices or from a table.
#pragma once

#include <string>
#include <vector>

#include "graph/capabilities.h"
#include "graph/op.h"

namespace tandem {

struct Rates {
  /// Operations a second, at the shapes that a denoiser has.
  double linear = 1, conv = 1, attention = 1;
  /// Bytes a second: through a norm or an elementwise kernel, and over the link to the host.
  double memory = 1, upload = 1, download = 1;
  /// What the smallest op takes.
  double launch_seconds = 0;
  /// Replaces the first three for ops in fp32, which on a GPU have no tensor cores. Zero where they hold for fp32.
  double fp32 = 0;
  /// Replaces the first for fp8 weights. Zero where they are no faster.
  double fp8 = 0;

  double seconds(const Op& op) const;
  auto operator<=>(const Rates&) const = default;
};

struct DeviceProfile {
  int id = 0;
  std::string name;
  Capabilities capabilities;
  Rates rates;
  /// The most that Tandem may hold on it, context included.
  int64_t limit_bytes = 0;
  /// The ids of the devices that it can copy straight to.
  std::vector<int> peers;
};

/// The free memory less a margin, which is larger where a desktop may want more at any moment.
int64_t default_limit(int64_t free_bytes, bool drives_display);

struct HostProfile {
  int64_t limit_bytes = 0;
  /// Bytes a second from a checkpoint's files. A guess, until a plan needs the disk and it is measured.
  double disk_rate = 2e9;
};

}  // namespace tandem
