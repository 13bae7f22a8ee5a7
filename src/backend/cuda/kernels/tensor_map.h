// TMA descriptors (tensor maps) for Hopper's kernels. Each loads swizzled rows of 128 bytes, and zeros past any edge.
#pragma once

#include "backend/cuda/check.h"
#include "backend/cuda/kernels/matmul/implicit_gemm.h"

namespace tandem::cuda {

CUtensorMap map_matrix(const std::byte* data, int64_t rows, int64_t row_bytes, int64_t stride, unsigned tile_rows);
/// [images, tokens, channels]
CUtensorMap map_tokens(const View& view, const Buffer& buffer, unsigned tile_rows);
/// A convolution's input in im2col mode, with a row for each output pixel.
CUtensorMap map_im2col(const ImplicitGemm& problem, unsigned tile_rows);
/// A convolution's input in rectangles, with a row for each input pixel.
CUtensorMap map_patches(const ImplicitGemm& problem, unsigned width, unsigned height);

}  // namespace tandem::cuda
