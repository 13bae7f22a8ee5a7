#include "models/transformer.h"

#include <cmath>
#include <numeric>

namespace tandem {
namespace {

/// For each value of the tokens, its place among the latents.
std::vector<int32_t> places_in_latents(const Shape& latents, PatchOrder order) {
  const int64_t channels = latents[3];
  const int64_t width = kPatchSide * kPatchSide * channels;
  std::vector<int32_t> in_patch;
  for (int64_t i = 0; i < width; ++i) {
    const int64_t pixel = order == PatchOrder::ChannelsFirst ? i % (kPatchSide * kPatchSide) : i / channels;
    const int64_t channel = order == PatchOrder::ChannelsFirst ? i / (kPatchSide * kPatchSide) : i % channels;
    in_patch.push_back(
        static_cast<int32_t>((pixel / kPatchSide * latents[2] + pixel % kPatchSide) * channels + channel));
  }
  std::vector<int32_t> places;
  places.reserve(latents.elements());
  for (int64_t y = 0; y < latents[1]; y += kPatchSide) {
    for (int64_t x = 0; x < latents[2]; x += kPatchSide) {
      for (const int32_t place : in_patch)
        places.push_back(static_cast<int32_t>((y * latents[2] + x) * channels) + place);
    }
  }
  return places;
}

template <class Make>
Value permuted(const Value& x, const Make& make_places) {
  const int64_t count = x.shape().elements();
  return gather(x.reshape({count, 1}), x.builder->constant({1, count}, make_places), x.dtype());
}

/// Writes the cosines and sines of one axis at one position into a token's row of the table.
void write_angles(const RopeConfig& config, size_t axis, int64_t position, std::span<float> row) {
  const size_t width = row.size() / 2;
  const int64_t first_pair = std::reduce(config.axes.begin(), config.axes.begin() + axis) / 2;
  const int64_t pairs = config.axes[axis] / 2;
  for (int64_t i = 0; i < pairs; ++i) {
    const double angle = static_cast<double>(position) * std::pow(config.theta, -static_cast<double>(i) / pairs);
    const size_t first = config.halves ? first_pair + i : 2 * (first_pair + i);
    const size_t second = config.halves ? first + width / 2 : first + 1;
    row[first] = row[second] = static_cast<float>(std::cos(angle));
    row[width + second] = static_cast<float>(std::sin(angle));
    row[width + first] = -row[width + second];
  }
}

/// A row's angles and a column's are in channels of their own, so a token's are the sum of the two.
void append_angles(const RopeConfig& config, const PositionGrid& grid, std::vector<float>& table) {
  const size_t width = 2 * config.head_width();
  std::vector<float> by_column(grid.columns * width);
  for (int64_t column = 0; grid.column_axis >= 0 && column < grid.columns; ++column) {
    write_angles(config, grid.column_axis, grid.first.at(grid.column_axis) + column,
                 std::span(by_column).subspan(column * width, width));
  }
  std::vector<float> of_row(width);
  for (int64_t row = 0; row < grid.rows; ++row) {
    for (int axis = 0; axis < std::ssize(config.axes); ++axis) {
      if (axis != grid.column_axis)
        write_angles(config, axis, grid.first.at(axis) + (axis == grid.row_axis ? row : 0), of_row);
    }
    for (size_t i = 0; i < by_column.size(); ++i) table.push_back(of_row[i % width] + by_column[i]);
  }
}

}  // namespace

Value to_tokens(const Scope& s, const Value& latents, PatchOrder order) {
  const Shape shape = latents.shape();
  const Value values = permuted(latents, [=] { return places_in_latents(shape, order); });
  const int64_t width = kPatchSide * kPatchSide * latents.channels();
  const Value tokens = values.reshape({1, shape.elements() / width, width});
  // A tensor of its own in any type, since a sequence begins with it.
  return s.builder->emit(OpKind::Copy, {}, {tokens.view}, s.precision.compute, tokens.shape());
}

Value to_latents(const Value& tokens, const Shape& latents, PatchOrder order) {
  const auto places_in_tokens = [=] {
    const std::vector<int32_t> places = places_in_latents(latents, order);
    std::vector<int32_t> inverse(places.size());
    for (size_t i = 0; i < places.size(); ++i) inverse[places[i]] = static_cast<int32_t>(i);
    return inverse;
  };
  return cast(permuted(tokens, places_in_tokens).reshape(latents), DType::F32);
}

PositionGrid image_positions(const Shape& latents, int64_t first_axis) {
  return {{first_axis}, latents[1] / kPatchSide, latents[2] / kPatchSide, /*row_axis=*/1, /*column_axis=*/2};
}

int64_t RopeConfig::head_width() const { return std::reduce(axes.begin(), axes.end()); }

Value rotary_table(Builder& builder, const RopeConfig& config, std::vector<PositionGrid> grids) {
  Shape shape{1, 0, 2 * config.head_width()};
  for (const PositionGrid& grid : grids) shape[1] += grid.rows * grid.columns;
  return builder.constant(shape, [config, shape, grids = std::move(grids)] {
    std::vector<float> table;
    table.reserve(shape.elements());
    for (const PositionGrid& grid : grids) append_angles(config, grid, table);
    return table;
  });
}

Value time_features(const Scope& s, const Value& times) {
  constexpr int64_t kFeatures = 256;
  return sinusoid(s, times, kFeatures, /*cosines_first=*/true, /*frequency_shift=*/0);
}

}  // namespace tandem
