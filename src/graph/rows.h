// What each op needs of its inputs to compute some rows of an image. Bands across devices and tiles in time both go by
// it.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace tandem {

/// Of [1, height, width, channels], and of [1, tokens, channels], where a row of the image is a run of tokens.
constexpr int kRowAxis = 1;

struct RowRange {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

enum class RowNeed : uint8_t {
  Local,  ///< The same rows.
  Halo,   ///< Those that `crop_to_rows` gives.
  Whole,  ///< All of it: a weight, a GroupNorm's statistics, or attention's keys and values.
};

/// An op whose first input is needed whole cannot be cut.
RowNeed row_need(const Op& op, int input);

/// Leaves a convolution only the padding that `range` of its output reaches. Returns the rows of the first input that
/// those need.
RowRange crop_to_rows(Op& op, RowRange range);

/// For each op, where its tokens lie in a sequence.
std::vector<TokenSpan> token_spans(const Graph& graph);

/// For each op that devices can share by rows, the height of its image, and for any other zero. They are the
/// convolutions of a single image or the start of a sequence, and what follows from those up to the last op that is
/// worth sharing. In a sequence, each token is a row.
std::vector<int64_t> split_heights(const Graph& graph);

/// What bands send each other so that each can attend to the whole image.
enum class Gathering : uint8_t {
  Keys,    ///< Their keys and values.
  Inputs,  ///< The tokens that those are made from, which are half the bytes. Every band then projects them all.
};

/// A band projects one part of the others' tokens while the next is on its way, but each part costs a launch and a
/// copy.
constexpr int64_t kMaxGatheredParts = 3;
/// One band's tokens are cut into such parts only in multiples of this.
constexpr int64_t kMinGatheredTokens = 256;

/// A band that receives no more than this of a tensor copies it with a kernel of its own, as does the sender. Handing
/// over to a copy engine and back would take longer than the copy, and there is nothing to compute meanwhile.
constexpr int64_t kMaxInStreamBytes = 1 << 20;

/// The rows that a matmul's kernel takes at once. A band that ends inside such a tile takes as long as if it filled it.
constexpr int64_t kMatmulTileRows = 128;

/// The images of one height in one stage, or the parts of one sequence. They are all cut alike, so that adding two of
/// them sends nothing.
struct Level {
  int64_t height = 0;
  int64_t width = 1;
  /// An upsampler writes one of them, and must start on an even row.
  bool is_upsampled = false;
  /// A loop has self-attention on them, whose keys and values may be gathered either way.
  bool attends = false;

  /// A band for each speed, such that they take about equally long. Some may be empty.
  std::vector<RowRange> bands(std::span<const double> speeds, Gathering gathering) const;
};

/// By stage, and by height or the length of the sequence. `heights` is from `split_heights`.
std::map<std::pair<int, int64_t>, Level> levels_of(const Graph& graph, std::span<const int64_t> heights);

}  // namespace tandem
