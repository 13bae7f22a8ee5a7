#include "plan/lower/band_schedule.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "base/bytes.h"
#include "graph/rows.h"
#include "plan/lower/segments.h"

namespace tandem {
namespace {

constexpr int64_t kMaxUnsharedBytes = 192 * kMiB;

/// Ops of one branch that run on their devices side by side, with no exchange among them. Rounds are issued in this
/// order, so where two branches share devices, one computes while the other's exchange is under way. With
/// A1 for branch A's ops up to its first exchange, and A2 for those up to its second:
///
///   on one site         A1 B1 | A2 B2 | A3 B3 ...                   each exchange begins a turn
///   through two stages  A1 A2 A3 B1 B2 B3 | A4 A5 B4 B5 | ...       each change of stage begins one
struct Round {
  int turn = 0;
  int branch = 0;
  /// A pipeline's branches overlap by being on different shards, so there a turn has many exchanges.
  int exchange = 0;

  auto operator<=>(const Round&) const = default;
};

struct IssueKey {
  Round round;
  int device = 0;
  int op = 0;

  auto operator<=>(const IssueKey&) const = default;
};

ByteRange intersection(const ByteRange& a, const ByteRange& b) {
  return a.overlaps(b) ? ByteRange{std::max(a.begin, b.begin), std::min(a.end, b.end)} : ByteRange();
}

/// The part of a tensor that a device touches.
struct Part {
  int device = 0;
  ByteRange held, read, written;
  /// What products read of it that is all from other devices. Each is uploaded by itself, and waited for by itself.
  std::vector<ByteRange> remote_reads;
  int allocation = -1;

  int64_t received_bytes() const { return read.size() - intersection(read, written).size(); }
};

/// Bytes that have been written, and that another device reads.
struct Message {
  ByteRange range;
  int segment = 0;
  int receiver = 0;
};

ByteRange hull(const ByteRange& a, const ByteRange& b) {
  return a.size() == 0 ? b : ByteRange{std::min(a.begin, b.begin), std::max(a.end, b.end)};
}

/// For each value of `key`, the ranges of its messages, joined where they touch.
template <class Key>
std::vector<std::pair<int, ByteRange>> joined(std::span<const Message> messages, Key key) {
  std::vector<std::pair<int, ByteRange>> ranges;
  for (const Message& message : messages) ranges.emplace_back(std::invoke(key, message), message.range);
  std::ranges::sort(ranges);
  std::vector<std::pair<int, ByteRange>> result;
  for (const auto& [value, range] : ranges) {
    if (!result.empty() && result.back().first == value && range.begin <= result.back().second.end) {
      result.back().second = hull(result.back().second, range);
    } else {
      result.emplace_back(value, range);
    }
  }
  return result;
}

/// Where a receiver takes a range in parts, it is sent in those, so that the first is read while the rest still travel.
std::vector<ByteRange> cut_as_received(const ByteRange& sent, std::span<const std::pair<int, ByteRange>> uploads) {
  std::vector<ByteRange> parts = {sent};
  for (const auto& [receiver, range] : uploads) {
    if (range.begin == parts.back().begin && range.end < sent.end) {
      parts.back() = range;
      parts.push_back({range.end, sent.end});
    }
  }
  return parts;
}

class BandScheduler {
 public:
  BandScheduler(const Graph& graph, const Mesh& mesh)
      : graph_(graph), mesh_(mesh), unit_of_(graph.units()), parts_(graph.tensors.size()) {
    for (const Op& op : graph.ops) {
      for (const View& input : op.inputs) {
        if (!input || graph.tensors[input.tensor].kind == TensorKind::Weight) continue;
        Part& part = part_of(input.tensor, op.site);
        part.read = hull(part.read, input.range());
        part.held = hull(part.held, part.read);
      }
      Part& part = part_of(op.output.tensor, op.site);
      part.written = hull(part.written, op.output.range());
      part.held = hull(part.held, part.written);
    }
    for (const Op& op : graph.ops) {
      if (reads_remote_rows(op))
        part_of(op.inputs[kInput].tensor, op.site).remote_reads.push_back(op.inputs[kInput].range());
      if (op.branch > 0 && mesh.cfg == 1) branches_share_devices_ = true;
    }
    for (const std::vector<Part>& parts : parts_) {
      const auto receives_little = [](const Part& part) { return part.received_bytes() <= kMaxInStreamBytes; };
      travels_in_stream_.push_back(!branches_share_devices_ && std::ranges::all_of(parts, receives_little));
    }
  }

  OpSchedule make() {
    for (int stage = 0; stage < std::ssize(graph_.stages); ++stage) {
      const std::vector<IssueKey> order = issue_order(stage);
      fed_.clear();
      for (size_t i = 0; i < order.size(); ++i) {
        const bool follows = i > 0 && order[i - 1].round == order[i].round && order[i - 1].device == order[i].device;
        append_op(order[i].op, follows);
        if (i + 1 == order.size() || order[i + 1].round != order[i].round) exchange();
      }
    }
    list_segments(schedule_, segments_, graph_.stages, mesh_.devices());
    return std::move(schedule_);
  }

 private:
  /// The `Site` that a device is one of the bands of.
  int site_of(int device, int stage) const { return graph_.stages[stage].single_site ? 0 : device / mesh_.rows; }

  Part& part_of(TensorId tensor, int device) {
    std::vector<Part>& parts = parts_[tensor];
    const auto found = std::ranges::find(parts, device, &Part::device);
    return found != parts.end() ? *found : parts.emplace_back(Part{.device = device});
  }

  /// Whether it projects other bands' rows of a tensor that its own band has a part of too.
  bool reads_remote_rows(const Op& op) {
    if (op.kind != OpKind::Linear || is_spilled(op.inputs[kInput])) return false;
    const Part& part = part_of(op.inputs[kInput].tensor, op.site);
    return part.written.size() > 0 && !part.written.overlaps(op.inputs[kInput].range());
  }

  /// A branch takes a new turn at each change of site. Outside the loops, branches that share devices also do so at
  /// each block, so that they share the loading of its weights.
  bool starts_turn(const Op& previous, const Op& op) const {
    const Stage& stage = graph_.stages[op.stage];
    if (site_of(previous.site, op.stage) != site_of(op.site, op.stage)) return true;
    return branches_share_devices_ && !stage.loops && !stage.single_site &&
           unit_of_[previous.module] != unit_of_[op.module];
  }

  std::vector<IssueKey> issue_order(int stage) const {
    struct Write {
      Round round;
      int device;
      ByteRange range;
    };
    std::vector<std::vector<Write>> writes(graph_.tensors.size());
    struct Reads {
      int latest_turn = 0;
      ByteRange range;
    };
    std::vector<Reads> reads(graph_.tensors.size());
    std::vector<IssueKey> latest_in_branch;
    const bool is_pipeline = mesh_.stages > 1 && graph_.stages[stage].loops;
    std::vector<IssueKey> order;
    for (int index = 0; index < std::ssize(graph_.ops); ++index) {
      const Op& op = graph_.ops[index];
      if (op.stage != stage) continue;
      while (std::ssize(latest_in_branch) <= op.branch) {
        latest_in_branch.push_back({{.branch = static_cast<int>(latest_in_branch.size())}, 0, index});
      }
      const Round before = latest_in_branch[op.branch].round;
      Round round = before;
      if (starts_turn(graph_.ops[latest_in_branch[op.branch].op], op)) ++round.turn;
      // A variable is written after every read of its old value.
      if (const Reads& earlier = reads[op.output.tensor]; earlier.range.overlaps(op.output.range())) {
        round.turn = std::max(round.turn, earlier.latest_turn + 1);
      }
      for (const View& input : op.inputs) {
        if (!input) continue;
        for (const Write& write : writes[input.tensor]) {
          round.turn = std::max(round.turn, write.round.turn);
          // A segment waits for all that is sent to it, so an op starts a new one if it needs bytes that were not
          // there when its round began: those of that round, or those of the other branch, which may be far behind.
          const bool is_fresh = write.round == round || (write.round.branch != op.branch && round == before);
          if (!is_fresh || write.device == op.site || !write.range.overlaps(input.range())) continue;
          ++(is_pipeline ? round.exchange : round.turn);
        }
      }
      for (const View& input : op.inputs) {
        if (!input) continue;
        Reads& all = reads[input.tensor];
        all = {std::max(all.latest_turn, round.turn), hull(all.range, input.range())};
      }
      writes[op.output.tensor].push_back({round, op.site, op.output.range()});
      order.push_back(latest_in_branch[op.branch] = {round, op.site, index});
    }
    std::ranges::sort(order);
    return order;
  }

  int allocate(int memory_space, int64_t bytes, bool persistent = false, int pool = 0) {
    schedule_.allocations.push_back(
        {.memory_space = memory_space, .bytes = bytes, .persistent = persistent, .pool = pool});
    return static_cast<int>(schedule_.allocations.size()) - 1;
  }

  BufferOffset on_device(TensorId tensor, int device, const ByteRange& range) {
    Part& part = part_of(tensor, device);
    if (part.allocation < 0) part.allocation = allocate(device, part.held.size());
    return {part.allocation, range.begin - part.held.begin};
  }

  /// Of an output or a spilled tensor.
  BufferOffset on_host(TensorId id, const ByteRange& range) {
    const auto [entry, is_new] = host_allocations_.try_emplace(id);
    if (is_new) {
      const Tensor& tensor = graph_.tensors[id];
      entry->second = allocate(kHost, tensor.bytes(), /*persistent=*/tensor.kind == TensorKind::Output);
      if (tensor.kind == TensorKind::Output) schedule_.results.push_back({id, 0, entry->second});
    }
    return {entry->second, range.begin};
  }

  static ScheduledOp copy(int device, const BufferOffset& from, const BufferOffset& to, int64_t bytes) {
    return {.action = Action::Copy, .device = device, .bytes = bytes, .inputs = {from}, .output = to};
  }

  bool is_spilled(const View& view) const { return view && graph_.tensors[view.tensor].kind == TensorKind::Spilled; }

  /// Whether the ops after it are to hide its copy. Where branches alternate, the other branch does that.
  bool is_sent_beside_compute(const View& output, int device) const {
    if (graph_.tensors[output.tensor].kind != TensorKind::Computed) return true;
    if (travels_in_stream_[output.tensor] || branches_alternate()) return false;
    return std::ranges::any_of(parts_[output.tensor], [&](const Part& part) {
      return part.device != device && part.read.overlaps(output.range());
    });
  }

  /// `follows` says whether the op before it is of the same round and device.
  void append_op(int index, bool follows) {
    const Op& op = graph_.ops[index];
    const bool sends = is_sent_beside_compute(op.output, op.site);
    // An op with nothing to send runs while the segment's results travel. The statistics of a tile stay with the tile.
    const bool fetches = std::ranges::any_of(op.inputs, [&](const View& input) { return is_spilled(input); });
    const bool awaits_own_upload = reads_remote_rows(op) && !branches_alternate();
    if (!follows || awaits_own_upload ||
        (segments_.back().closed && op.kind != OpKind::GroupStats && (!sends || fetches))) {
      segments_.push_back({.stage = op.stage, .device = op.site});
    }
    Segment& segment = segments_.back();
    ScheduledOp scheduled{.device = op.site, .op = index, .begins_run = segment.ops.empty()};
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      if (op.inputs[i] && !graph_.is_weight(op.inputs[i])) scheduled.inputs.at(i) = read(op.inputs[i]);
    }
    scheduled.output = write(op.output);
    segment.ops.push_back(scheduled);
    if (sends) segment.closed = true;
  }

  BufferOffset read(const View& view) {
    Segment& segment = segments_.back();
    const ByteRange range = view.range();
    if (graph_.tensors[view.tensor].is_input()) return {feed_input(view.tensor), range.begin};
    if (!is_spilled(view)) return on_device(view.tensor, segment.device, range);
    for (const ScheduledOp& earlier : segment.ops) {
      const View& written = graph_.ops[earlier.op].output;
      if (written.tensor == view.tensor && written.range() == range) return earlier.output;
    }
    const BufferOffset tile{allocate(segment.device, range.size())};
    segment.copies_before.push_back(copy(segment.device, on_host(view.tensor, range), tile, range.size()));
    return tile;
  }

  /// Uploads one of the caller's inputs, whole, once for each stage and device.
  int feed_input(TensorId tensor) {
    Segment& segment = segments_.back();
    const auto [entry, is_new] = fed_.try_emplace({tensor, segment.device});
    if (!is_new) return entry->second;
    const int64_t bytes = graph_.tensors[tensor].bytes();
    entry->second = allocate(segment.device, bytes);
    segment.copies_before.push_back({.action = Action::Input,
                                     .device = segment.device,
                                     .tensor = tensor,
                                     .bytes = bytes,
                                     .inputs = {BufferOffset{allocate(kHost, bytes, /*persistent=*/true)}},
                                     .output = {entry->second}});
    return entry->second;
  }

  BufferOffset write(const View& view) {
    Segment& segment = segments_.back();
    const ByteRange range = view.range();
    const BufferOffset target = is_spilled(view) ? BufferOffset{allocate(segment.device, range.size())}
                                                 : on_device(view.tensor, segment.device, range);
    if (graph_.tensors[view.tensor].kind != TensorKind::Computed) {
      segment.copies_after.push_back(copy(segment.device, target, on_host(view.tensor, range), range.size()));
    }
    if (is_spilled(view)) return target;
    for (const Part& part : parts_[view.tensor]) {
      if (part.device == segment.device || !part.read.overlaps(range)) continue;
      const bool leaves_site = site_of(part.device, segment.stage) != site_of(segment.device, segment.stage);
      messages_[{leaves_site, view.tensor}].push_back(
          {intersection(range, part.read), static_cast<int>(segments_.size()) - 1, part.device});
    }
    return target;
  }

  /// While the other branch computes, an exchange is hidden anyway.
  bool branches_alternate() const { return branches_share_devices_ && mesh_.stages == 1; }

  /// The receivers and ranges of the messages, joined, except where a receiver reads them part by part.
  std::vector<std::pair<int, ByteRange>> uploads_of(TensorId tensor, std::span<const Message> messages) {
    std::vector<std::pair<int, ByteRange>> uploads = joined(messages, &Message::receiver);
    for (const Part& part : parts_[tensor]) {
      const auto is_own = [&](const std::pair<int, ByteRange>& upload) { return upload.first == part.device; };
      std::vector<Message> parts;
      for (const ByteRange& range : part.remote_reads) parts.push_back({.range = range, .receiver = part.device});
      if (branches_alternate() ||
          !std::ranges::equal(uploads | std::views::filter(is_own), joined(parts, &Message::receiver)))
        continue;
      std::erase_if(uploads, is_own);
      for (const ByteRange& range : part.remote_reads) uploads.emplace_back(part.device, range);
    }
    return uploads;
  }

  /// Ends a round. Each sender downloads a range once, however many read it. Ranges that touch in the tensor touch in
  /// host memory too, so a receiver uploads all that lies above its band in one copy, and all below in another.
  void exchange() {
    std::vector<ScheduledOp> uploads;
    const int stage = segments_.back().stage;
    const int pool = 1 + site_of(segments_.back().device, stage);
    for (const auto& [key, messages] : messages_) {
      const auto [leaves_site, tensor] = key;
      std::map<int64_t, int> staging;  // By where it begins in the tensor.
      for (const auto& [ignored, range] : joined(messages, [](const Message&) { return 0; })) {
        // Another site takes it when it is ready to, and reusing the memory makes this site wait for that. So it has
        // memory of its own, until there is too much of that.
        const bool is_own = leaves_site && (unshared_bytes_ += range.size()) <= kMaxUnsharedBytes;
        staging[range.begin] = allocate(kHost, range.size(), /*persistent=*/is_own, pool);
      }
      const auto staged = [&](const ByteRange& range) {
        const auto& [begin, allocation] = *std::prev(staging.upper_bound(range.begin));
        return BufferOffset{allocation, range.begin - begin};
      };
      const auto add = [&](std::vector<ScheduledOp>& list, ScheduledOp op) {
        op.is_exchange = !leaves_site;
        if (!leaves_site && travels_in_stream_[tensor]) op.action = Action::Exchange;
        list.push_back(op);
      };
      const std::vector<std::pair<int, ByteRange>> received = uploads_of(tensor, messages);
      for (const auto& [index, sent] : joined(messages, &Message::segment)) {
        Segment& sender = segments_[index];
        for (const ByteRange& range : cut_as_received(sent, received)) {
          ScheduledOp download =
              copy(sender.device, on_device(tensor, sender.device, range), staged(range), range.size());
          // A large band has the others' few tokens before its own have left.
          if (!branches_alternate())
            download.overlapped_segments += static_cast<int>(part_of(tensor, sender.device).remote_reads.size());
          add(sender.copies_after, download);
        }
      }
      for (const auto& [receiver, range] : received) {
        add(uploads, copy(receiver, staged(range), on_device(tensor, receiver, range), range.size()));
      }
    }
    messages_.clear();
    std::ranges::stable_sort(uploads, {},
                             [](const ScheduledOp& op) { return op.action == Action::Copy ? -1 : op.device; });
    std::ranges::copy(uploads, std::back_inserter(segments_.back().copies_after));
  }

  const Graph& graph_;
  const Mesh mesh_;
  bool branches_share_devices_ = false;
  int64_t unshared_bytes_ = 0;
  const std::vector<int> unit_of_;        // By module.
  std::vector<std::vector<Part>> parts_;  // By tensor, as is the next.
  std::vector<bool> travels_in_stream_;
  std::map<TensorId, int> host_allocations_;
  std::map<std::pair<TensorId, int>, int> fed_;  // The current stage's inputs, by tensor and device.
  std::map<std::pair<bool, TensorId>, std::vector<Message>>
      messages_;                   // The current round's, by whether they leave their site.
  std::vector<Segment> segments_;  // The last is the current one.
  OpSchedule schedule_;
};

}  // namespace

OpSchedule make_band_schedule(const Graph& graph, const Mesh& mesh) { return BandScheduler(graph, mesh).make(); }

}  // namespace tandem
