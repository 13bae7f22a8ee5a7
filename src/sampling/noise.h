// The Gaussian noise that a seed stands for. It is drawn on the host, so it is the same whatever device computes.
#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "request/request.h"

namespace tandem {

/// With Rng::Cpu, successive draws equal those of `torch.randn(count, generator=g)` in float32, where g is
/// `torch.Generator("cpu").manual_seed(seed)`. With Rng::Cuda they equal those of A1111's Philox generator.
class Noise {
 public:
  Noise(Rng rng, uint64_t seed);

  /// Two draws differ from one of their total length, so draw a whole tensor at a time, in NCHW order.
  std::vector<float> draw(int64_t count);

 private:
  void fill_in_blocks(std::span<float> values);
  void fill_singly(std::span<float> values);
  void fill_from_philox(std::span<float> values);

  Rng rng_;
  uint64_t seed_;
  std::mt19937 twister_;
  /// The unused half of the last pair that `fill_singly` made.
  std::optional<double> spare_;
  uint32_t philox_draws_ = 0;
};

/// A1111's variation of one noise towards another: a spherical interpolation of each column of two matrices.
std::vector<float> slerp_columns(std::span<const float> from, std::span<const float> to, int64_t rows, double fraction);

}  // namespace tandem
