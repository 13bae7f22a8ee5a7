#include "backend/cuda/kernels/tensor_map.h"

#include <array>

namespace tandem::cuda {
namespace {

constexpr unsigned kRowBytes = 128;

template <class T, class... Numbers>
std::array<T, sizeof...(Numbers)> list(Numbers... numbers) {
  return {static_cast<T>(numbers)...};
}

template <size_t Rank>
CUtensorMap map_tiles(const std::byte* data, const std::array<cuuint64_t, Rank>& extents,
                      const std::array<cuuint64_t, Rank - 1>& strides, unsigned tile_rows, unsigned tile_lines = 1) {
  CUtensorMap map{};
  TANDEM_CHECK(cuTensorMapEncodeTiled(
      &map, CU_TENSOR_MAP_DATA_TYPE_UINT8, Rank, const_cast<std::byte*>(data), extents.data(), strides.data(),
      list<cuuint32_t>(kRowBytes, tile_rows, tile_lines, 1).data(), list<cuuint32_t>(1, 1, 1, 1).data(),
      CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}

}  // namespace

CUtensorMap map_matrix(const std::byte* data, int64_t rows, int64_t row_bytes, int64_t stride, unsigned tile_rows) {
  return map_tiles(data, list<cuuint64_t>(row_bytes, rows), list<cuuint64_t>(stride), tile_rows);
}

CUtensorMap map_tokens(const View& view, const Buffer& buffer, unsigned tile_rows) {
  const int64_t size = size_of(view.dtype);
  return map_tiles(buffer.data, list<cuuint64_t>(view.shape[2] * size, view.shape[1], view.shape[0]),
                   list<cuuint64_t>(view.strides[1] * size, view.strides[0] * size), tile_rows);
}

CUtensorMap map_patches(const ImplicitGemm& problem, unsigned width, unsigned height) {
  const ImplicitGemm& c = problem;
  const int64_t line = int64_t{c.width} * c.input_stride;
  return map_tiles(c.input, list<cuuint64_t>(c.k_bytes, c.width, c.height, c.images),
                   list<cuuint64_t>(c.input_stride, line, line * c.height), width, height);
}

CUtensorMap map_im2col(const ImplicitGemm& problem, unsigned tile_rows) {
  const ImplicitGemm& c = problem;
  const int64_t line = int64_t{c.width} * c.input_stride;
  // The filter's first tap ranges over the image, with each edge moved by these.
  const auto near = list<int>(-c.padding.left, -c.padding.top);
  const auto far = list<int>(c.padding.right + 1 - c.side, c.padding.bottom + 1 - c.side);
  CUtensorMap map{};
  TANDEM_CHECK(cuTensorMapEncodeIm2col(
      &map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 4, const_cast<std::byte*>(c.input),
      list<cuuint64_t>(c.k_bytes, c.width, c.height, c.images).data(),
      list<cuuint64_t>(c.input_stride, line, line * c.height).data(), near.data(), far.data(), kRowBytes, tile_rows,
      list<cuuint32_t>(1, c.stride, c.stride, 1).data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}

}  // namespace tandem::cuda
