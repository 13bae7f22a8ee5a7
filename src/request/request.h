// What a user asks for, and the limits on it. It knows no model: an empty optional stands for the model's default.
#pragma once

#include <compare>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "request/names.h"

namespace tandem {

constexpr int kMinSide = 64;
constexpr int kMaxSide = 4096;
constexpr int kSideMultiple = 8;
constexpr int kMaxSteps = 1000;
constexpr int kMaxGuidance = 100;
constexpr int kMaxImages = 10000;
constexpr int64_t kMaxSeed = std::numeric_limits<int64_t>::max();
constexpr int64_t kMaxPromptBytes = 16 * kKiB;

struct Size {
  int width = 0;
  int height = 0;

  auto operator<=>(const Size&) const = default;
};

struct Request {
  std::string prompt;
  std::optional<std::string> negative;
  std::optional<Size> size;
  int steps = 30;
  double guidance = 7.5;
  /// Absent for a random one.
  std::optional<uint64_t> seed;
  int count = 1;
  std::optional<Sampler> sampler;
  std::optional<Schedule> schedule;
  Rng rng = Rng::Cpu;

  bool operator==(const Request&) const = default;
};

/// "1024x768"
std::string to_string(Size size);

/// Throws an InputError for the first field that is outside its limits.
void check(const Request& request);

/// Checks the request, and makes one for each of its images: image i has a count of 1 and seed N+i. A missing N is
/// drawn at random, such that every seed is below 2^32.
std::vector<Request> expand(const Request& request);

}  // namespace tandem
