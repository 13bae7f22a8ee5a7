// Device memory at a fixed address that can grow and shrink, by mapping and unmapping pieces at its end.
#pragma once

#include <cstddef>
#include <vector>

#include "backend/cuda/card.h"
#include "backend/cuda/check.h"

namespace tandem::cuda {

/// The card must be the current one.
class Arena {
 public:
  explicit Arena(const Card& card);
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  static int64_t page_bytes(int ordinal);

  std::byte* base() const;
  /// Returns how many of the first bytes kept their content. It is empty after a failure.
  int64_t resize(int64_t bytes);
  /// Lets another card read and write it.
  void share_with(int ordinal);

 private:
  void map_piece(int64_t bytes);
  void unmap_past(int64_t bytes);
  void grant(int64_t offset, int64_t bytes);

  CUdeviceptr base_ = 0;
  int64_t reserved_ = 0;
  int64_t mapped_ = 0;
  std::vector<int64_t> pieces_;
  std::vector<int> users_;  // The owner first.
};

}  // namespace tandem::cuda
