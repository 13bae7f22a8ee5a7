// Small graphs that between them reach every kernel that a model uses, for comparing a device with the CPU.
#pragma once

#include <functional>

#include "backend/backend.h"
#include "graph/builder.h"

namespace tandem {

struct KernelSample {
  std::string name;
  /// On a GPU. The CPU computes in fp32, and rounds to eight bits alike.
  Precision precision;
  std::function<Value(const Scope&)> build;
  /// The relative error that rounding explains.
  double tolerance = 0;
};

/// Those in the types that the device has.
std::vector<KernelSample> kernel_samples(const Capabilities& device);

/// Runs it on the same numbers on any device, and returns its result. With a `kernel` it uses that, and is empty if
/// that does not apply. The arena's content is lost.
std::vector<float> run_sample(const KernelSample& sample, Device& device, Backend& backend,
                              const std::string& kernel = "");

}  // namespace tandem
