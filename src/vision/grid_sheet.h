// The pictures of a grid on one labelled sheet. The first axis runs across and the second down, and each value of a
// third has a block of rows.
#pragma once

#include "request/grid.h"
#include "vision/region.h"

namespace tandem {

/// Pictures are reduced so that neither side of the sheet passes this.
constexpr int kMaxSheetSide = 8192;

class GridSheet {
 public:
  explicit GridSheet(const Grid& grid);

  /// In any order. It keeps only the reduced picture.
  void add(int cell, const Image& picture);
  /// A cell that has no picture is blank.
  Image draw() const;

 private:
  std::vector<std::string> columns_, rows_;
  std::vector<Image> cells_;
};

}  // namespace tandem
