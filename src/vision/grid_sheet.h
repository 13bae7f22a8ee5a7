// The pictures of a grid on one labelled sheet. The first axis runs across and the second down, and each value of a
// third has a block of rows.
#pragma once

#include "request/grid.h"
#include "vision/rect.h"

namespace tandem {

class GridSheet {
 public:
  /// Pictures are reduced so that neither side of the sheet passes `max_side`.
  GridSheet(const Grid& grid, int max_side);

  /// In any order. It keeps only the reduced picture.
  void add(int cell, const Image& picture);
  /// A cell that has no picture is blank.
  Image draw() const;

 private:
  int max_side_;
  std::vector<std::string> columns_, rows_;
  std::vector<Image> cells_;
};

}  // namespace tandem
