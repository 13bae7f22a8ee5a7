// The kinds of device and precision that a suite runs over.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <optional>
#include <ostream>
#include <string>

#include "backend/backend.h"
#include "backend/nvidia_driver.h"
#include "base/error.h"
#include "graph/builder.h"
#include "support/files.h"

namespace tandem::test {

struct Target {
  std::string name;
  BackendKind kind;
  Precision precision;
  /// The generation to imitate, as TANDEM_CUDA_AS takes it.
  std::string generation;
  /// The kernel to take wherever it applies, as TANDEM_CUDA_KERNEL names it.
  std::string kernel;

  friend std::ostream& operator<<(std::ostream& out, const Target& target) { return out << target.name; }
};

inline std::vector<Target> all_targets() {
  using enum DType;
  return {{"cpu", BackendKind::Cpu, {F32, F32}},
          {"cpu_fp16_weights", BackendKind::Cpu, {F32, F16}},
          {"cpu_bf16_weights", BackendKind::Cpu, {F32, BF16}},
          {"cuda_fp32", BackendKind::Cuda, {F32, F32}},
          {"cuda_fp16", BackendKind::Cuda, {F16, F16}},
          {"cuda_bf16", BackendKind::Cuda, {BF16, BF16}},
          {"cuda_as_75", BackendKind::Cuda, {F16, F16}, "75"},
          {"cuda_as_86", BackendKind::Cuda, {F16, F16}, "86"},
          {"cuda_as_86_bf16", BackendKind::Cuda, {BF16, BF16}, "86"},
          {"cuda_as_89", BackendKind::Cuda, {F16, F16}, "89"}};
}

/// Whole networks are also run with fp16 sums, which a GeForce card would choose and a card for servers would not.
inline std::vector<Target> network_targets() {
  std::vector<Target> targets = all_targets();
  for (const std::string generation : {"75", "86"}) {
    targets.push_back({"cuda_as_" + generation + "_fp16_sums",
                       BackendKind::Cuda,
                       {DType::F16, DType::F16},
                       generation,
                       "mma-128x128-fp16-sums"});
  }
  return targets;
}

/// Loads the target's back end, or skips the test where there is no such GPU.
class OnTarget : public ::testing::TestWithParam<Target> {
 protected:
  void SetUp() override {
    if (GetParam().kind == BackendKind::Cuda && !nvidia_card_present()) GTEST_SKIP() << "no NVIDIA GPU";
    backend = load_backend(GetParam().kind, {});
    DeviceInfo device;
    try {
      device = backend->devices().front();
    } catch (const InputError& refusal) {
      GTEST_SKIP() << refusal.what();  // An older card cannot imitate a newer one.
    }
    if (!device.capabilities.supports(GetParam().precision.quantised.value_or(DType::F32))) {
      GTEST_SKIP() << "the card has no fp8";
    }
    if (!GetParam().kernel.empty() && std::ranges::count(device.kernels, GetParam().kernel) == 0) {
      GTEST_SKIP() << "the card has no such kernel";
    }
  }

  ScopedEnvironment generation{"TANDEM_CUDA_AS", GetParam().generation};
  ScopedEnvironment kernel{"TANDEM_CUDA_KERNEL", GetParam().kernel};
  TempFolder cache;
  ScopedEnvironment own_cache{"XDG_CACHE_HOME", cache.path()};
  std::unique_ptr<Backend> backend;
};

}  // namespace tandem::test
