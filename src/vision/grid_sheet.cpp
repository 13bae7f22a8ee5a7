#include "vision/grid_sheet.h"

#include <algorithm>

#include "vision/labels.h"
#include "vision/resize.h"

namespace tandem {
namespace {

constexpr int kGap = 4;
constexpr int kLeastFontPixels = 12, kMostFontPixels = 48, kFontsInCell = 20;
/// The room for labels, in sizes of the font.
constexpr int kHeaderFonts = 4, kMarginFonts = 10;

}  // namespace

GridSheet::GridSheet(const Grid& grid, int max_side) : max_side_(max_side), cells_(grid.cells()) {
  const std::vector<Grid::Axis>& axes = grid.axes();
  for (size_t i = 0; i < axes.front().values.size(); ++i) columns_.push_back(axes.front().label(i));
  rows_.resize(cells_.size() / columns_.size());
  for (size_t row = 0; row < rows_.size() && axes.size() > 1; ++row) {
    rows_[row] = axes[1].label(row % axes[1].values.size());
    if (axes.size() > 2) rows_[row] = axes[2].label(row / axes[1].values.size()) + ", " + rows_[row];
  }
}

void GridSheet::add(int cell, const Image& picture) {
  const auto share = [this](size_t count, int length) {
    const int room = (max_side_ - kMarginFonts * kMostFontPixels) / static_cast<int>(count) - kGap;
    return static_cast<double>(room) / length;
  };
  const double scale = std::min({1.0, share(columns_.size(), picture.width), share(rows_.size(), picture.height)});
  const auto reduced = [&](int length) { return std::max(1, static_cast<int>(length * scale)); };
  cells_.at(cell) = resize(picture, reduced(picture.width), reduced(picture.height));
}

Image GridSheet::draw() const {
  const Size cell{std::ranges::max_element(cells_, {}, &Image::width)->width,
                  std::ranges::max_element(cells_, {}, &Image::height)->height};
  const int font = std::clamp(cell.width / kFontsInCell, kLeastFontPixels, kMostFontPixels);
  const int margin = rows_.size() > 1 || !rows_.front().empty() ? kMarginFonts * font : 0;
  const auto left_of = [&](size_t column) { return margin + static_cast<int>(column) * (cell.width + kGap); };
  const auto top_of = [&](size_t row) { return kHeaderFonts * font + static_cast<int>(row) * (cell.height + kGap); };
  Image sheet = filled({left_of(columns_.size()), top_of(rows_.size())}, 255);
  for (size_t i = 0; i < columns_.size(); ++i)
    draw_label(sheet, {left_of(i), 0, cell.width, top_of(0)}, columns_[i], font);
  for (size_t i = 0; i < rows_.size(); ++i) draw_label(sheet, {0, top_of(i), margin, cell.height}, rows_[i], font);
  for (size_t i = 0; i < cells_.size(); ++i) {
    paste(sheet, cells_[i], left_of(i % columns_.size()) + (cell.width - cells_[i].width) / 2,
          top_of(i / columns_.size()) + (cell.height - cells_[i].height) / 2);
  }
  return sheet;
}

}  // namespace tandem
