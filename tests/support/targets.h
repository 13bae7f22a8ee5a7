// The kinds of device and precision that a suite runs over.
#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <ostream>
#include <string>

#include "backend/backend.h"
#include "backend/nvidia_driver.h"
#include "graph/builder.h"
#include "support/files.h"

namespace tandem::test {

struct Target {
  std::string name;
  BackendKind kind;
  Precision precision;
  /// Features to switch off, as TANDEM_CUDA_WITHOUT takes them.
  std::string without;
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
          {"cuda_as_ampere", BackendKind::Cuda, {F16, F16}, "overlap", "ampere"},
          {"cuda_as_turing", BackendKind::Cuda, {F16, F16}, "bf16,fused-attention,overlap,tensor-kernels"}};
}

/// Loads the target's back end, or skips the test where there is no GPU.
class OnTarget : public ::testing::TestWithParam<Target> {
 protected:
  void SetUp() override {
    if (GetParam().kind == BackendKind::Cuda && !nvidia_card_present()) GTEST_SKIP() << "no NVIDIA GPU";
    backend = load_backend(GetParam().kind, {});
    if (!backend->devices().front().capabilities.supports(GetParam().precision.quantised.value_or(DType::F32))) {
      GTEST_SKIP() << "the card has no fp8";
    }
  }

  ScopedEnvironment without{"TANDEM_CUDA_WITHOUT", GetParam().without};
  ScopedEnvironment kernel{"TANDEM_CUDA_KERNEL", GetParam().kernel};
  TempFolder cache;
  ScopedEnvironment own_cache{"XDG_CACHE_HOME", cache.path()};
  std::unique_ptr<Backend> backend;
};

}  // namespace tandem::test
