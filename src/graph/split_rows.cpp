// The pass works backwards from what must be stored. Such an image is "kept": it is written piece by piece, and each
// piece is computed from just the rows that it needs of the images before it, back to the nearest kept ones.
#include <algorithm>
#include <unordered_map>
#include <utility>

#include "graph/passes.h"
#include "graph/rows.h"

namespace tandem {
namespace {

/// Some rows of an op's output, and where they are computed.
struct Piece {
  RowRange rows;
  int site = 0;
};

const Bands* bands_of(const RowSplit& split, const Op& op) {
  const Bands* bands = split.bands_of ? split.bands_of(op) : nullptr;
  return bands != nullptr && bands->sites.size() > 1 ? bands : nullptr;
}

/// The rows of the other bands, in the parts in which they arrive: from the next band on, and around.
std::vector<RowRange> rows_of_others(std::span<const Piece> bands, size_t own, int64_t tokens_in_row) {
  const int64_t others = std::ssize(bands) - 1;
  const int64_t bands_in_part = ceil_div(others, kMaxGatheredParts);
  const int64_t least_rows = ceil_div(kMinGatheredTokens, tokens_in_row);
  std::vector<RowRange> parts;
  for (int64_t i = 1; i <= others; ++i) {
    const RowRange rows = bands[(own + i) % bands.size()].rows;
    if ((i - 1) % bands_in_part != 0 && parts.back().end == rows.begin) {
      parts.back().end = rows.end;
      continue;
    }
    const int64_t count = std::max<int64_t>(1, std::min(kMaxGatheredParts / others, rows.size() / least_rows));
    const int64_t step = round_up(ceil_div(rows.size(), count), least_rows);
    for (int64_t begin = rows.begin; begin < rows.end; begin += step) {
      parts.push_back({begin, std::min(rows.end, begin + step)});
    }
  }
  return parts;
}

/// The Linear that makes these channels of the op's output.
Op some_channels(Graph& graph, Op linear, int64_t begin, int64_t end) {
  for (const int operand : {kWeight, kBias}) {
    if (linear.inputs[operand]) linear.inputs[operand] = linear.inputs[operand].slice(0, begin, end);
  }
  linear.output = graph.add({.dtype = linear.output.dtype, .shape = linear.output.shape.with(-1, end - begin)});
  return linear;
}

/// Takes the queries out of each fused projection that bands will share, since no other band needs them. Whichever of
/// the two projections runs during the exchange comes second. The weights stay joined, as on one device.
void separate_queries(Graph& graph, const RowSplit& split) {
  const std::vector<int64_t> heights = split_heights(graph);
  const Uses uses(graph);
  std::unordered_map<int, Op> second_projections;
  for (size_t index = 0; index < graph.ops.size(); ++index) {
    Op& op = graph.ops[index];
    if (op.kind != OpKind::Attention || heights[index] == 0 || op.inputs[0].tensor != op.inputs[1].tensor) continue;
    const Bands* bands = bands_of(split, op);
    const int writer = uses[op.inputs[0]].writer;
    const int64_t width = op.output.shape[-1];
    if (bands == nullptr || writer < 0 || graph.ops[writer].kind != OpKind::Linear ||
        graph.ops[writer].output.shape[-1] != 3 * width || uses[op.inputs[0]].reads != 3) {
      continue;
    }
    const Op queries = some_channels(graph, graph.ops[writer], 0, width);
    const Op keys = some_channels(graph, graph.ops[writer], width, 3 * width);
    op.inputs = {queries.output, keys.output.slice(-1, 0, width), keys.output.slice(-1, width, 2 * width)};
    const bool sends_keys = bands->gathering == Gathering::Keys;
    graph.ops[writer] = sends_keys ? keys : queries;
    second_projections[writer] = sends_keys ? queries : keys;
  }
  std::vector<Op> before = std::exchange(graph.ops, {});
  for (int index = 0; index < std::ssize(before); ++index) {
    graph.ops.push_back(std::move(before[index]));
    if (second_projections.contains(index)) graph.ops.push_back(second_projections.at(index));
  }
}

class RowSplitter {
 public:
  RowSplitter(Graph& graph, const RowSplit& split)
      : graph_(graph),
        tiling_(split.tiling),
        uses_(graph),
        heights_(split_heights(graph)),
        spans_(token_spans(graph)),
        levels_(levels_of(graph, heights_)),
        ops_(std::exchange(graph.ops, {})),
        readers_(graph.tensors.size()) {
    for (int i = 0; i < std::ssize(ops_); ++i) {
      const Op& op = ops_[i];
      bands_.push_back(bands_of(split, op));
      tiled_.push_back(is_worth_tiling(op));
      if (bands_[i] == nullptr) heights_[i] = 0;
    }
    replicated_.resize(ops_.size());
    for (int i = static_cast<int>(ops_.size()) - 1; i >= 0; --i) {
      replicated_[i] = is_worth_replicating(i);
      note_reads(i);
    }
  }

  void run() {
    for (int i = 0; i < std::ssize(ops_); ++i) {
      if (is_taken_with_its_image(i)) continue;
      if (replicated_[i]) {
        replicate(i);
      } else if (!is_cut(i)) {
        emit(ops_[i]);
      } else if (projects_gathered_input(i)) {
        project_on_every_band(i);
      } else if (is_kept(ops_[i].output)) {
        write_in_pieces(i);
      }
    }
  }

 private:
  /// How a tensor is read.
  struct Readers {
    /// The reads that need more than a tile of it at once.
    int untiled = 0;
    /// The reads by ops that run on every band, and among those the reads as keys or values.
    int on_bands = 0, as_keys = 0;
    /// Its GroupStats ops that are taken piece by piece.
    std::vector<int> stats;
  };

  bool is_split(int op) const { return heights_[op] > 0; }
  bool is_cut(int op) const { return is_split(op) || tiled_[op]; }
  int64_t height_of(int op) const { return is_split(op) ? heights_[op] : ops_[op].output.shape[kRowAxis]; }

  bool is_whole_image(const View& view) const {
    return view && view.shape.rank() == 4 && view.shape[0] == 1 && view == graph_.view(view.tensor);
  }

  bool is_worth_tiling(const Op& op) const {
    if (!tiling_ || graph_.stages[op.stage].loops || op.kind == OpKind::GroupStats ||
        row_need(op, 0) == RowNeed::Whole || !is_whole_image(op.output) || uses_[op.output].writes > 1) {
      return false;
    }
    return std::max(op.output.range().size(), op.inputs[0].range().size()) > tiling_->tile_bytes;
  }

  /// What every band needs in each step and none has a part of, such as the time's embedding, each computes for itself.
  bool is_worth_replicating(int index) const {
    const Op& op = ops_[index];
    const Uses::Use& use = uses_[op.output];
    return bands_[index] != nullptr && !is_split(index) && graph_.stages[op.stage].loops &&
           op.kind != OpKind::GroupStats && graph_.tensors[op.output.tensor].kind == TensorKind::Computed &&
           use.writes == 1 && readers_[op.output.tensor].on_bands == use.reads;
  }

  bool projects_gathered_input(int index) const {
    const Op& op = ops_[index];
    return is_split(index) && bands_[index]->gathering == Gathering::Inputs && op.kind == OpKind::Linear &&
           spans_[index].total == 0 && readers_[op.output.tensor].as_keys == uses_[op.output].reads &&
           uses_[op.output].reads > 0 && bands_[uses_[op.output].reader] == bands_[index];
  }

  bool is_made_in_pieces(const View& view) const { return uses_[view].writes == 1 && is_cut(uses_[view].writer); }

  /// Only a GroupNorm can merge the statistics of pieces.
  bool is_taken_with_its_image(int index) const {
    const Op& op = ops_[index];
    return op.kind == OpKind::GroupStats && ops_[uses_[op.output].reader].kind == OpKind::GroupNorm &&
           is_whole_image(op.inputs[0]) && is_made_in_pieces(op.inputs[0]) &&
           ops_[uses_[op.inputs[0]].writer].stage == op.stage;
  }

  void note_reads(int reader) {
    const Op& op = ops_[reader];
    if (is_taken_with_its_image(reader)) {
      readers_[op.inputs[0].tensor].stats.push_back(reader);
      return;
    }
    for (int i = 0; i < std::ssize(op.inputs); ++i) {
      if (!op.inputs[i]) continue;
      Readers& readers = readers_[op.inputs[i].tensor];
      if (!tiled_[reader] || row_need(op, i) == RowNeed::Whole || !is_whole_image(op.inputs[i])) ++readers.untiled;
      if (is_split(reader) || replicated_[reader]) ++readers.on_bands;
      if (is_split(reader) && op.kind == OpKind::Attention && i > 0) ++readers.as_keys;
    }
  }

  /// Anything else is computed afresh for each piece of its one reader, and never exists whole.
  bool is_kept(const View& view) const {
    if (!is_made_in_pieces(view)) return true;
    const Uses::Use& use = uses_[view];
    if (use.reads != 1 || graph_.tensors[view.tensor].kind != TensorKind::Computed) return true;
    const Op& writer = ops_[use.writer];
    const Op& reader = ops_[use.reader];
    if (reader.stage != writer.stage || bands_[use.reader] != bands_[use.writer]) return true;
    if (tiled_[use.writer] && readers_[view.tensor].untiled == 0 && readers_[view.tensor].stats.empty()) return false;

    // A band normalises or doubles its own halo. So the halo travels earlier, in one exchange with the statistics.
    const bool feeds_halo = is_split(use.reader) && row_need(reader, 0) == RowNeed::Halo &&
                            reader.inputs[0] == writer.output && is_whole_image(writer.output);
    const bool is_cheap =
        writer.kind == OpKind::GroupNorm || writer.kind == OpKind::Upsample || reader.attributes.phases;
    return !feeds_halo || !is_cheap;
  }

  /// The most bytes that any image on the way to this op's output takes for each row of that output.
  int64_t row_bytes(const Op& op, int64_t height) const {
    int64_t bytes = op.output.range().size() / height;
    for (int i = 0; i < std::ssize(op.inputs); ++i) {
      const View& input = op.inputs[i];
      if (!input || row_need(op, i) == RowNeed::Whole) continue;
      bytes = std::max(bytes,
                       is_kept(input) ? input.range().size() / height : row_bytes(ops_[uses_[input].writer], height));
    }
    return bytes;
  }

  std::vector<Piece> bands_for(int op) const {
    const int64_t height = height_of(op);
    if (!is_split(op)) return {{{0, height}, ops_[op].site}};
    const auto [first, total] = spans_[op];
    const std::vector<RowRange> rows =
        levels_.at({ops_[op].stage, total > 0 ? total : height}).bands(bands_[op]->speeds, bands_[op]->gathering);
    std::vector<Piece> bands;
    for (size_t i = 0; i < rows.size(); ++i) {
      const RowRange own{std::max<int64_t>(0, rows[i].begin - first), std::min(height, rows[i].end - first)};
      if (own.size() > 0) bands.push_back({own, bands_[op]->sites[i]});
    }
    return bands;
  }

  std::vector<Piece> pieces_for(int op) const {
    if (!tiled_[op]) return bands_for(op);
    const int64_t most_rows = std::max<int64_t>(1, tiling_->tile_bytes / row_bytes(ops_[op], height_of(op)));
    std::vector<Piece> tiles;
    for (const auto& [band, site] : bands_for(op)) {
      const int64_t rows = round_up(ceil_div(band.size(), ceil_div(band.size(), most_rows)), 2);
      for (int64_t begin = band.begin; begin < band.end; begin += rows) {
        tiles.push_back({{begin, std::min(band.end, begin + rows)}, site});
      }
    }
    return tiles;
  }

  void write_in_pieces(int writer) {
    const View& image = ops_[writer].output;
    const Readers& readers = readers_[image.tensor];
    const std::vector<Piece> pieces = pieces_for(writer);

    Tensor& tensor = graph_.tensors[image.tensor];
    if (tiled_[writer] && tensor.kind == TensorKind::Computed && readers.untiled == 0 &&
        tensor.bytes() > tiling_->spill_bytes) {
      tensor.kind = TensorKind::Spilled;
    }
    for (const int stats : readers.stats) {
      const View& before = ops_[stats].output;
      all_stats_[before.tensor] =
          graph_.add({.dtype = DType::F32, .shape = before.shape.with(kRowAxis, std::ssize(pieces))});
    }
    for (int64_t index = 0; index < std::ssize(pieces); ++index) {
      const View target = slice_rows(image, pieces[index].rows, height_of(writer));
      compute(writer, pieces[index], target);
      for (const int stats : readers.stats) {
        Op part = ops_[stats];
        part.inputs[0] = slice_rows(part.inputs[0], pieces[index].rows, height_of(writer));
        part.output = all_stats_.at(part.output.tensor).slice(kRowAxis, index, index + 1);
        part.site = pieces[index].site;
        emit(std::move(part));
      }
    }
  }

  /// A tensor like the op's output for one site alone, which readers there take in its place.
  View private_copy(int op, int site) {
    View copy = ops_[op].output;
    const Tensor& tensor = graph_.tensors[copy.tensor];
    copy.tensor = graph_.add({.dtype = tensor.dtype, .shape = tensor.shape}).tensor;
    private_copies_[ops_[op].output.tensor].emplace_back(site, copy.tensor);
    return copy;
  }

  void replicate(int index) {
    for (const int site : bands_[index]->sites) {
      Op op = ops_[index];
      op.site = site;
      op.output = private_copy(index, site);
      emit(std::move(op));
    }
  }

  /// Every band projects its own tokens, while the others' are on their way, and then theirs as they arrive.
  void project_on_every_band(int op) {
    const int64_t height = height_of(op);
    const std::vector<Piece> bands = bands_for(op);
    std::vector<View> targets;
    for (const Piece& band : bands) {
      targets.push_back(private_copy(op, band.site));
      compute(op, band, slice_rows(targets.back(), band.rows, height));
    }
    for (size_t i = 0; i < bands.size(); ++i) {
      for (const RowRange rows : rows_of_others(bands, i, ops_[op].output.shape[kRowAxis] / height)) {
        compute(op, {rows, bands[i].site}, slice_rows(targets[i], rows, height));
      }
    }
  }

  static View slice_rows(const View& view, RowRange rows, int64_t height) {
    const int64_t tokens_in_row = view.shape[kRowAxis] / height;
    return view.slice(kRowAxis, rows.begin * tokens_in_row, rows.end * tokens_in_row);
  }

  View rows_of(const View& image, Piece piece, int64_t height) {
    if (is_kept(image)) return slice_rows(image, piece.rows, height);
    const int writer = uses_[image].writer;
    const int64_t skipped = ops_[writer].kind == OpKind::Upsample ? piece.rows.begin % 2 : 0;
    piece.rows.begin -= skipped;
    const View target = graph_.add({.dtype = image.dtype, .shape = image.shape.with(kRowAxis, piece.rows.size())});
    compute(writer, piece, target);
    return target.slice(kRowAxis, skipped, piece.rows.size());
  }

  /// Emits what writes a piece of the op's output into `target`.
  void compute(int whole, const Piece& piece, const View& target) {
    Op op = ops_[whole];
    op.output = target;
    op.site = piece.site;
    for (int i = 0; i < std::ssize(op.inputs); ++i) {
      const View input = op.inputs[i];
      if (!input) continue;
      switch (row_need(op, i)) {
        case RowNeed::Local: op.inputs[i] = rows_of(input, piece, height_of(whole)); break;
        case RowNeed::Halo:
          op.inputs[i] = rows_of(input, {crop_to_rows(op, piece.rows), piece.site}, input.shape[kRowAxis]);
          break;
        case RowNeed::Whole: break;
      }
    }
    emit(std::move(op));
  }

  void emit(Op op) {
    if (op.kind == OpKind::GroupNorm && all_stats_.contains(op.inputs[1].tensor)) {
      op.inputs[1] = all_stats_.at(op.inputs[1].tensor);
    }
    for (View& input : op.inputs) {
      const auto copies = private_copies_.find(input.tensor);
      if (copies == private_copies_.end()) continue;
      const auto own = std::ranges::find(copies->second, op.site, &std::pair<int, TensorId>::first);
      input.tensor = (own != copies->second.end() ? *own : copies->second.front()).second;
    }
    graph_.ops.push_back(std::move(op));
  }

  Graph& graph_;
  const std::optional<RowTiling> tiling_;
  const Uses uses_;
  std::vector<int64_t> heights_;  // By op. Zero where it is not split.
  const std::vector<TokenSpan> spans_;
  const std::map<std::pair<int, int64_t>, Level> levels_;
  const std::vector<Op> ops_;
  std::vector<const Bands*> bands_;  // By op, as are the next two.
  std::vector<bool> tiled_, replicated_;
  std::vector<Readers> readers_;                  // By tensor.
  std::unordered_map<TensorId, View> all_stats_;  // From a whole image's statistics to those of its pieces.
  std::unordered_map<TensorId, std::vector<std::pair<int, TensorId>>> private_copies_;  // With their sites.
};

}  // namespace

void split_rows(Graph& graph, const RowSplit& split) {
  if (split.bands_of) separate_queries(graph, split);
  if (split.bands_of || split.tiling) RowSplitter(graph, split).run();
}

}  // namespace tandem
