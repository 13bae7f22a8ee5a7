// The hardware as the planner sees it: plain numbers, from a probe of real devices or from a table.
#pragma once

#include <limits>
#include <string>
#include <vector>

#include "graph/capabilities.h"
#include "graph/op.h"

namespace tandem {

/// The rows of the products that the rates of a GPU are for: both CFG branches of SDXL's deepest level at 1024x1024.
constexpr double kProbedRows = 2048;
/// The keys of the two attentions that are timed.
constexpr double kProbedKeys = 1024, kProbedLongKeys = 4096;

struct Rates {
  /// Operations a second, at the shapes that a denoiser has.
  double linear = 1, conv = 1, attention = 1;
  /// Bytes a second: through a norm or an elementwise kernel, and over the link to the host.
  double memory = 1, upload = 1, download = 1;
  /// What the smallest op takes.
  double launch_seconds = 0;
  /// Replaces the first three for ops in fp32, which on a GPU have no tensor cores. Zero where they hold for fp32.
  double fp32 = 0;
  /// Replaces the first two for bf16, which has no fp16 sums to gain from. Zero where it is as fast.
  double bf16 = 0;
  /// Replaces the first for fp8 weights. Zero where they are no faster.
  double fp8 = 0;
  /// The same for rotated int8.
  double int8 = 0;
  /// Replaces the third over many keys, where a tile's start and end matter less. Zero where it is as fast.
  double long_attention = 0;
  /// A product of few rows leaves part of the device idle, so it takes as long as one of hypot(rows, least_rows).
  double least_rows = 0;
  /// What a small copy adds to a chain of work that waits for it.
  double copy_seconds = 0;

  /// For this share of the op's rows.
  double seconds(const Op& op, double share = 1) const;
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
  /// Its rates are from a data sheet or a guess, and not from a probe.
  bool is_estimated = false;
};

/// The free memory less a margin, which is larger where a desktop may want more at any moment.
int64_t default_limit(int64_t free_bytes, bool drives_display);

/// What the devices of a machine share.
struct HostRates {
  /// Bytes a second over all the links at once, which may share a switch and do share the host's memory.
  double upload = std::numeric_limits<double>::max(), download = std::numeric_limits<double>::max();
  /// Issuing one instruction: on a thread by itself, and as its part of the time while each device has a thread at it.
  double issue_seconds = 0, shared_issue_seconds = 0;
};

/// Bytes a second that a desktop copies within its memory, while a card reads the copies.
constexpr double kBounceRate = 8e9;

struct HostProfile {
  int64_t limit_bytes = 0;
  /// Bytes a second from a checkpoint's files. A guess, until a plan needs the disk and it is measured.
  double disk_rate = 2e9;
  HostRates rates;
  /// Weights past this much host memory are first copied into pinned buffers, at `kBounceRate`.
  int64_t pinned_bytes = std::numeric_limits<int64_t>::max();
};

}  // namespace tandem
