// The two tile shapes of matmul_sm90.cu: which output rows a tile has, how its input is loaded, and where it is stored.
#pragma once

#include "backend/cuda/kernels/hopper.cuh"
#include "backend/cuda/kernels/matmul/epilogue.cuh"
#include "backend/cuda/kernels/tensor_map.h"

namespace tandem::cuda {

/// The side of the filters that `PatchTile` supports.
constexpr int kPatchSide = 3;

/// A tile of consecutive output rows. Each k-tile loads its own input.
template <int Rows>
struct RowTile {
  static constexpr const char* kName = "";
  static constexpr int kRows = Rows, kBytes = Rows * kTileRowBytes;
  /// How many k-tiles share one input load, and how many loaded rows there are for every eight rows of the tile.
  static constexpr int kTaps = 1, kPitch = 8;

  explicit RowTile(const ImplicitGemm& c) : count(static_cast<int>(ceil_div(c.rows, Rows))) {}

  static CUtensorMap map(const ImplicitGemm& c) {
    return c.side == 1 ? map_matrix(c.input, c.rows, c.k_bytes, c.input_stride, Rows) : map_im2col(c, Rows);
  }
  __device__ Fragment fragment(const ImplicitGemm& c, int tile, int row) const { return {tile * Rows + row, c.rows}; }

  /// Calls `k_tile(weight_byte, load_input)` for each k-tile of a tile.
  template <class KTile>
  __device__ __forceinline__ void walk(const ImplicitGemm& c, const CUtensorMap& input, int tile, KTile k_tile) const {
    const int3 corner = c.corner(tile * Rows);
    for (int dy = 0, tap = 0; dy < c.side; ++dy) {
      for (int dx = 0; dx < c.side; ++dx, tap += c.k_bytes) {
#pragma unroll 1
        for (int byte = 0; byte < c.k_bytes; byte += kTileRowBytes) {
          k_tile(tap + byte, [&](void* target, MBarrier& full) {
            if (c.side == 1) {
              tma_load(target, full, input, byte, tile * Rows);
            } else {
              tma_load_im2col(target, full, input, byte, corner, dx, dy);
            }
          });
        }
      }
    }
  }

  int count;
};

/// A tile of a 3x3 convolution that is a rectangle eight pixels wide. Its input is loaded once, with a halo, and all
/// nine taps read it in place.
template <int Rows>
struct PatchTile {
  static constexpr const char* kName = "-patch";
  static constexpr int kLines = Rows / 8;
  static constexpr int kTaps = kPatchSide * kPatchSide, kPitch = 8 + kPatchSide - 1;
  static constexpr int kRows = Rows, kBytes = kPitch * (kLines + kPatchSide - 1) * kTileRowBytes;

  explicit PatchTile(const ImplicitGemm& c)
      : across(ceil_div(c.output_width.value(), 8)),
        down(ceil_div(c.output_height.value(), kLines)),
        count(c.images * down.value() * across.value()) {}

  static CUtensorMap map(const ImplicitGemm& c) { return map_patches(c, kPitch, kLines + kPatchSide - 1); }
  __device__ int3 corner(int tile) const {
    return {tile % across * 8, tile / across % down * kLines, tile / across / down};
  }
  __device__ Fragment fragment(const ImplicitGemm& c, int tile, int row) const {
    const auto [x, y, image] = corner(tile);
    const int width = c.output_width.value();
    const int height = c.output_height.value();
    return {.row = (image * height + y + row / 8) * width + x,
            .end = min(image + 1, c.images) * height * width,
            .gap = width,
            .run = width - x};
  }

  template <class KTile>
  __device__ __forceinline__ void walk(const ImplicitGemm& c, const CUtensorMap& input, int tile, KTile k_tile) const {
    const int3 first = corner(tile);
    for (int byte = 0; byte < c.k_bytes; byte += kTileRowBytes) {
#pragma unroll 1
      for (int tap = 0; tap < kTaps; ++tap) {
        k_tile(tap * c.k_bytes + byte, [&](void* target, MBarrier& full) {
          tma_load_patch(target, full, input, byte, {first.x - c.padding.left, first.y - c.padding.top, first.z});
        });
      }
    }
  }

  Divisor across, down;
  int count;
};

}  // namespace tandem::cuda
