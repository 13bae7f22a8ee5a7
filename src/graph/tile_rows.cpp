// The pass works backwards from what must exist whole. Such an image is "kept": it is written band by band, and each
// band is computed from just the rows that it needs of the images before it, back to the nearest kept ones.
#include <algorithm>
#include <unordered_map>

#include "graph/passes.h"

namespace tandem {
namespace {

constexpr int kRowAxis = 1;

struct RowRange {
  int64_t begin = 0;
  int64_t end = 0;
};

bool is_image(const View& view) { return view && view.shape.rank() == 4 && view.shape[0] == 1; }

/// Whether this input of the op is an image whose rows follow the output's.
bool follows_rows(const Op& op, int input) {
  switch (op.kind) {
    case OpKind::Linear:
    case OpKind::Conv: return input == kInput || input == kAddend;
    case OpKind::Copy:
    case OpKind::Silu:
    case OpKind::Upsample:
    case OpKind::GroupNorm:
    case OpKind::GroupStats: return input == 0;
    case OpKind::Add: return true;
    default: return false;
  }
}

class RowTiler {
 public:
  RowTiler(Graph& graph, const RowTiling& tiling)
      : graph_(graph),
        tiling_(tiling),
        ops_(graph.ops),
        uses_(graph),
        tiled_(ops_.size()),
        whole_readers_(graph.tensors.size()),
        stats_of_(graph.tensors.size()) {
    for (size_t i = 0; i < ops_.size(); ++i) tiled_[i] = worth_tiling(ops_[i]);
    for (int i = 0; i < std::ssize(ops_); ++i) note_reads(i);
  }

  void run() {
    graph_.ops.clear();
    for (int i = 0; i < std::ssize(ops_); ++i) {
      if (gathered_with_its_image(i)) continue;
      if (!tiled_[i]) {
        emit(ops_[i]);
      } else if (is_kept(ops_[i].output)) {
        write_in_bands(i);
      }
    }
  }

 private:
  bool is_whole_image(const View& view) const { return is_image(view) && view == graph_.view(view.tensor); }

  bool worth_tiling(const Op& op) const {
    if (graph_.stages[op.stage].loops || op.kind == OpKind::GroupStats || !follows_rows(op, 0) ||
        !is_whole_image(op.output) || uses_[op.output].writes > 1) {
      return false;
    }
    return std::max(op.output.range().size(), op.inputs[0].range().size()) > tiling_.tile_bytes;
  }

  bool made_in_bands(const View& view) const { return uses_[view].writes == 1 && tiled_[uses_[view].writer]; }

  bool gathered_with_its_image(int op) const {
    // Only a GroupNorm can merge the statistics of bands.
    return ops_[op].kind == OpKind::GroupStats && ops_[uses_[ops_[op].output].reader].kind == OpKind::GroupNorm &&
           is_whole_image(ops_[op].inputs[0]) && made_in_bands(ops_[op].inputs[0]) &&
           ops_[uses_[ops_[op].inputs[0]].writer].stage == ops_[op].stage;
  }

  void note_reads(int reader) {
    const Op& op = ops_[reader];
    if (gathered_with_its_image(reader)) {
      stats_of_[op.inputs[0].tensor].push_back(reader);
      return;
    }
    for (int i = 0; i < std::ssize(op.inputs); ++i) {
      const View& input = op.inputs[i];
      if (input && !(tiled_[reader] && follows_rows(op, i) && is_whole_image(input))) ++whole_readers_[input.tensor];
    }
  }

  /// Anything else is computed afresh for each band of its one reader, and never exists whole.
  bool is_kept(const View& view) const {
    if (!made_in_bands(view)) return true;
    const Uses::Use& use = uses_[view];
    return use.reads != 1 || whole_readers_[view.tensor] > 0 || !stats_of_[view.tensor].empty() ||
           graph_.tensors[view.tensor].kind != TensorKind::Computed || ops_[use.reader].stage != ops_[use.writer].stage;
  }

  /// The most bytes that any image on the way to this op's output takes for each row of that output.
  int64_t row_bytes(const Op& op, int64_t height) const {
    int64_t bytes = op.output.range().size() / height;
    for (int i = 0; i < std::ssize(op.inputs); ++i) {
      const View& input = op.inputs[i];
      if (!input || !follows_rows(op, i)) continue;
      bytes = std::max(bytes,
                       is_kept(input) ? input.range().size() / height : row_bytes(ops_[uses_[input].writer], height));
    }
    return bytes;
  }

  void write_in_bands(int writer) {
    const Op& op = ops_[writer];
    const TensorId image = op.output.tensor;
    const int64_t height = op.output.shape[kRowAxis];
    const int64_t most_rows = std::max<int64_t>(1, tiling_.tile_bytes / row_bytes(op, height));
    const int64_t rows = round_up(ceil_div(height, ceil_div(height, most_rows)), 2);
    const int64_t bands = ceil_div(height, rows);

    Tensor& tensor = graph_.tensors[image];
    if (tensor.kind == TensorKind::Computed && whole_readers_[image] == 0 && tensor.bytes() > tiling_.spill_bytes) {
      tensor.kind = TensorKind::Spilled;
    }
    for (const int stats : stats_of_[image]) {
      const View& before = ops_[stats].output;
      all_stats_[before.tensor] = graph_.add({.dtype = DType::F32, .shape = before.shape.with(kRowAxis, bands)});
    }
    for (int64_t index = 0; index < bands; ++index) {
      const RowRange range{index * rows, std::min(height, (index + 1) * rows)};
      const View piece = op.output.slice(kRowAxis, range.begin, range.end);
      compute(op, range, piece);
      for (const int stats : stats_of_[image]) {
        Op part = ops_[stats];
        part.inputs[0] = piece;
        part.output = all_stats_.at(part.output.tensor).slice(kRowAxis, index, index + 1);
        emit(std::move(part));
      }
    }
  }

  View rows_of(const View& image, RowRange range) {
    if (is_kept(image)) return image.slice(kRowAxis, range.begin, range.end);
    const Op& op = ops_[uses_[image].writer];
    const int64_t skipped = op.kind == OpKind::Upsample ? range.begin % 2 : 0;
    range.begin -= skipped;
    const View piece = graph_.add({.dtype = image.dtype, .shape = image.shape.with(kRowAxis, range.end - range.begin)});
    compute(op, range, piece);
    return piece.slice(kRowAxis, skipped, range.end - range.begin);
  }

  /// Emits what writes these rows of the op's output into `piece`. An upsampler must start on an even row.
  void compute(const Op& whole, RowRange range, const View& piece) {
    Op op = whole;
    op.output = piece;
    for (int i = 0; i < std::ssize(op.inputs); ++i) {
      if (op.inputs[i] && follows_rows(op, i))
        op.inputs[i] = rows_of(op.inputs[i], i == 0 ? source_rows(op, range) : range);
    }
    emit(std::move(op));
  }

  /// The rows of the first input that `range` of the output needs. A convolution keeps only the padding it reaches.
  static RowRange source_rows(Op& op, RowRange range) {
    if (op.kind == OpKind::Upsample)
      return {range.begin / 2, op.attributes.phases ? range.end / 2 + 1 : ceil_div(range.end, 2)};
    if (op.kind != OpKind::Conv) return range;
    Padding& padding = op.attributes.padding;
    const int64_t height = op.inputs[kInput].shape[kRowAxis];
    const int64_t begin = range.begin * op.attributes.stride - padding.top;
    const int64_t end = (range.end - 1) * op.attributes.stride - padding.top + op.attributes.side;
    padding.top = static_cast<int>(std::max<int64_t>(0, -begin));
    padding.bottom = static_cast<int>(std::max<int64_t>(0, end - height));
    return {std::max<int64_t>(0, begin), std::min(end, height)};
  }

  void emit(Op op) {
    if (op.kind == OpKind::GroupNorm) {
      if (const auto stats = all_stats_.find(op.inputs[1].tensor); stats != all_stats_.end())
        op.inputs[1] = stats->second;
    }
    graph_.ops.push_back(std::move(op));
  }

  Graph& graph_;
  const RowTiling tiling_;
  const std::vector<Op> ops_;
  const Uses uses_;
  std::vector<bool> tiled_;                       // By op.
  std::vector<int> whole_readers_;                // By tensor: the reads that need all of it at once.
  std::vector<std::vector<int>> stats_of_;        // By tensor: its GroupStats ops.
  std::unordered_map<TensorId, View> all_stats_;  // From a whole image's statistics to those of its bands.
};

}  // namespace

void tile_rows(Graph& graph, const RowTiling& tiling) { RowTiler(graph, tiling).run(); }

}  // namespace tandem
