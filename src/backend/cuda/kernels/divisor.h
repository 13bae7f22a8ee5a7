// Fast division by a number that is known before a kernel starts. A GPU has no integer divide instruction. The software
// routine takes 0.1 microseconds, and a dozen of them would be a tenth of a short kernel's time.
#pragma once

#include <bit>
#include <cstdint>

namespace tandem::cuda {

/// Exact for every `int` that is not negative.
class Divisor {
 public:
  constexpr Divisor(int64_t value = 1)  // NOLINT(google-explicit-constructor): it stands for the number.
      : value_(static_cast<int>(value)),
        shift_(31 + std::bit_width(static_cast<uint32_t>(value - 1))),
        factor_(static_cast<uint32_t>((uint64_t{1} << shift_) / value + 1)) {}

  constexpr int value() const { return value_; }

  friend constexpr int operator/(int number, const Divisor& d) {
    return static_cast<int>(uint64_t{static_cast<uint32_t>(number)} * d.factor_ >> d.shift_);
  }
  friend constexpr int operator%(int number, const Divisor& d) { return number - number / d * d.value_; }

 private:
  int value_;
  int shift_;
  uint32_t factor_;
};

static_assert(INT32_MAX / Divisor(1) == INT32_MAX && INT32_MAX / Divisor(7) == INT32_MAX / 7);
static_assert((INT32_MAX - 1) / Divisor(INT32_MAX) == 0 && 4095 % Divisor(65) == 0 && 4096 / Divisor(64) == 64);

}  // namespace tandem::cuda
