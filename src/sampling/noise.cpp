#include "sampling/noise.h"

#include <array>
#include <cmath>
#include <numbers>
#include <utility>

namespace tandem {
namespace {

constexpr double kTwoPi = 2 * std::numbers::pi;
/// PyTorch transforms this many values at a time, and has another method for tensors that are shorter.
constexpr size_t kBlock = 16;

// PyTorch makes a uniform value from the low bits: as many as the type's significand holds.
float uniform_float(std::mt19937& twister) { return static_cast<float>(twister() & 0xffffff) * 0x1p-24F; }

double uniform_double(std::mt19937& twister) {
  const uint64_t high = twister() & 0x1fffff;
  return static_cast<double>(high << 32 | twister()) * 0x1p-53;
}

/// Box-Muller, with the radii from the block's first half and the angles from its second.
void fill_block(std::mt19937& twister, std::span<float, kBlock> block) {
  for (float& value : block) value = uniform_float(twister);
  for (size_t i = 0; i < kBlock / 2; ++i) {
    const float radius = std::sqrt(-2 * std::log(1 - block[i]));
    const float angle = static_cast<float>(kTwoPi) * block[i + kBlock / 2];
    block[i] = radius * std::cos(angle);
    block[i + kBlock / 2] = radius * std::sin(angle);
  }
}

/// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
std::array<uint32_t, 4> philox(std::array<uint32_t, 4> counter, uint64_t seed) {
  auto key_low = static_cast<uint32_t>(seed);
  auto key_high = static_cast<uint32_t>(seed >> 32);
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xd2511f53} * counter[0];
    const uint64_t second = uint64_t{0xcd9e8d57} * counter[2];
    counter = {static_cast<uint32_t>(second >> 32) ^ counter[1] ^ key_low, static_cast<uint32_t>(second),
               static_cast<uint32_t>(first >> 32) ^ counter[3] ^ key_high, static_cast<uint32_t>(first)};
    key_low += 0x9e3779b9;
    key_high += 0xbb67ae85;
  }
  return counter;
}

}  // namespace

// PyTorch's Mersenne Twister takes only the low 32 bits of a seed.
Noise::Noise(Rng rng, uint64_t seed) : rng_(rng), seed_(seed), twister_(static_cast<uint32_t>(seed)) {}

std::vector<float> Noise::draw(int64_t count) {
  std::vector<float> values(count);
  if (rng_ == Rng::Cuda) {
    fill_from_philox(values);
  } else if (values.size() >= kBlock) {
    fill_in_blocks(values);
  } else {
    fill_singly(values);
  }
  return values;
}

void Noise::fill_in_blocks(std::span<float> values) {
  const size_t rest = values.size() % kBlock;
  for (size_t i = 0; i < values.size() - rest; i += kBlock) fill_block(twister_, values.subspan(i).first<kBlock>());
  if (rest != 0) {
    // PyTorch draws a value for each of the rest, and then draws a whole last block over them.
    twister_.discard(rest);
    fill_block(twister_, values.last<kBlock>());
  }
}

void Noise::fill_singly(std::span<float> values) {
  for (float& value : values) {
    if (spare_) {
      value = static_cast<float>(*std::exchange(spare_, std::nullopt));
      continue;
    }
    const double angle = kTwoPi * uniform_double(twister_);
    const double radius = std::sqrt(-2 * std::log1p(-uniform_double(twister_)));
    value = static_cast<float>(radius * std::cos(angle));
    spare_ = radius * std::sin(angle);
  }
}

void Noise::fill_from_philox(std::span<float> values) {
  // cuRAND's 2 pi is a float.
  constexpr double kTwoPiAsFloat = static_cast<float>(kTwoPi);
  const auto uniform = [](uint32_t bits) { return (bits + 0.5) * 0x1p-32; };
  for (size_t i = 0; i < values.size(); ++i) {
    const auto bits = philox({philox_draws_, 0, static_cast<uint32_t>(i), 0}, seed_);
    values[i] =
        static_cast<float>(std::sqrt(-2 * std::log(uniform(bits[0]))) * std::sin(kTwoPiAsFloat * uniform(bits[1])));
  }
  ++philox_draws_;
}

std::vector<float> slerp_columns(std::span<const float> from, std::span<const float> to, int64_t rows,
                                 double fraction) {
  constexpr double kNearlyParallel = 0.9995;
  const size_t columns = from.size() / rows;
  std::vector<float> result(from.size());
  for (size_t column = 0; column < columns; ++column) {
    const auto dot = [&](std::span<const float> a, std::span<const float> b) {
      double sum = 0;
      for (size_t i = column; i < a.size(); i += columns) sum += static_cast<double>(a[i]) * b[i];
      return sum;
    };
    const double cosine = dot(from, to) / std::sqrt(dot(from, from) * dot(to, to));
    const auto weight = [&](double part) {
      return std::abs(cosine) > kNearlyParallel ? part
                                                : std::sin(part * std::acos(cosine)) / std::sin(std::acos(cosine));
    };
    const std::array weights = {weight(1 - fraction), weight(fraction)};
    for (size_t i = column; i < from.size(); i += columns)
      result[i] = static_cast<float>(weights[0] * from[i] + weights[1] * to[i]);
  }
  return result;
}

}  // namespace tandem
