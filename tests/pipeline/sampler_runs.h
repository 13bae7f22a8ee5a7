// Applies a sampler's coefficients to a latent of three values, as a graph would.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "sampling/sampler.h"

namespace tandem::test {

using Latent = std::array<float, 3>;

inline Latent mixed(AlphaSigma mix, const Latent& clean, const Latent& noise) {
  Latent x{};
  for (size_t i = 0; i < x.size(); ++i) x[i] = mix.signal * clean[i] + mix.noise * noise[i];
  return x;
}

/// One turn in float32, as a graph takes it.
inline std::vector<Latent> advance(const ModelCall& turn, std::vector<Latent> columns, const Latent& output,
                                   const Latent& fresh) {
  std::vector<Latent> rows(columns.size());
  columns.insert(columns.end(), {output, fresh});
  EXPECT_EQ(turn.matrix.size(), rows.size() * columns.size());
  auto weight = turn.matrix.begin();
  for (Latent& row : rows) {
    for (const Latent& column : columns) row = mixed({1, *weight++}, row, column);
  }
  return rows;
}

/// The references round to float32 a dozen times in a step, on terms about as large as the largest value or as 1.
inline void expect_close(const Latent& actual, const Latent& expected) {
  const float scale = std::max({1.0F, std::abs(expected[0]), std::abs(expected[1]), std::abs(expected[2])});
  for (size_t i = 0; i < actual.size(); ++i) EXPECT_NEAR(actual[i], expected[i], 1e-5 * scale);
}

}  // namespace tandem::test
