// How a tensor's values are worked out, where they are not simply its elements in the file.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "base/error.h"

namespace tandem {

/// Values are numbered in row-major order. Threads may use it at once.
class Encoding {
 public:
  Encoding() = default;
  Encoding(const Encoding&) = delete;
  Encoding& operator=(const Encoding&) = delete;
  virtual ~Encoding() = default;

  /// Fills `values` from the `first` on. A value does not depend on the range that it is read in.
  virtual void decode(int64_t first, std::span<float> values) const = 0;
  virtual std::string identity() const = 0;

  /// Whether it is made of rows of this length that are stored as DType::R8 has them.
  virtual bool has_rotated_rows(int64_t /*columns*/) const { return false; }
  /// If so, fills `codes` from within one row, and returns that row's scale.
  virtual float read_codes(int64_t /*first*/, std::span<int8_t> /*codes*/) const {
    throw Error("{} is not rotated int8", identity());
  }
};

}  // namespace tandem
