#include "runtime/weight_store.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/format.h"
#include "base/parallel.h"
#include "base/text.h"

namespace tandem {
namespace {

/// What one thread reads or converts at a time: it stays in the cache.
constexpr int64_t kPieceBytes = kMiB;

}  // namespace

Supply::Supply(const WeightSet& weights, const Graph& graph, const Bundle& bundle)
    : bytes_(bundle.bytes), offsets_(bundle.offsets) {
  for (const TensorId id : bundle.weights) {
    const Tensor& weight = graph.tensors[id];
    recipes_.emplace_back(weights, weight);
    key_ += formatted("{} {};", join(weight.source->names, "+"), name_of(weight.dtype));
  }
}

void Supply::read(int64_t offset, const Buffer& target) const {
  parallel_for(target.bytes, kPieceBytes, [&](int64_t begin, int64_t end) {
    if (file_) return file_->read(file_offset_ + offset + begin, {target.data + begin, target.data + end});
    for (size_t i = 0; i < recipes_.size(); ++i) {
      const int64_t start = offsets_[i] - offset;
      const ByteRange part{std::max(begin, start), std::min(end, start + recipes_[i].bytes())};
      if (part.size() > 0) recipes_[i].make({part.begin - start, part.end - start}, target.data + part.begin);
    }
  });
}

void Supply::keep_in_memory(Backend& backend) {
  const std::scoped_lock lock(making_);
  if (made_) return;
  read(0, memory_.emplace(backend, bytes_).buffer());
  made_ = true;
}

void Supply::keep_in_file(const std::shared_ptr<File>& file) {
  const std::scoped_lock lock(making_);
  if (made_) return;
  parallel_for(bytes_, kPieceBytes, [&](int64_t begin, int64_t end) {
    std::vector<std::byte> piece(end - begin);
    read(begin, {.data = piece.data(), .bytes = end - begin});
    file->write(file_offset_ + begin, piece);
  });
  file_ = file;
  made_ = true;
}

WeightStore::WeightStore(Backend& backend, std::filesystem::path offload_folder)
    : backend_(backend), offload_folder_(std::move(offload_folder)) {}

void WeightStore::set_limit(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  limit_ = bytes;
  make_room(0);
}

bool WeightStore::make_room(int64_t bytes) {
  for (auto entry = in_memory_.begin(); entry != in_memory_.end() && kept_bytes_ + bytes > limit_;) {
    const bool unused = entry->second.use_count() == 1;
    kept_bytes_ -= unused ? entry->second->bytes() : 0;
    entry = unused ? in_memory_.erase(entry) : std::next(entry);
  }
  return kept_bytes_ + bytes <= limit_;
}

std::shared_ptr<const Supply> WeightStore::prepare(const WeightSet& weights, const Graph& graph, const Bundle& bundle) {
  auto supply = std::make_shared<Supply>(weights, graph, bundle);
  if (bundle.source == Source::Checkpoint) return supply;

  // The place is claimed under the lock and filled outside it, so devices prepare different bundles side by side.
  std::unique_lock lock(mutex_);
  if (bundle.source == Source::Host && (in_memory_.contains(supply->key()) || make_room(supply->bytes()))) {
    const auto [entry, is_new] = in_memory_.try_emplace(supply->key(), supply);
    kept_bytes_ += is_new ? supply->bytes() : 0;
    supply = entry->second;
    lock.unlock();
    supply->keep_in_memory(backend_);
  } else if (!std::ranges::all_of(supply->recipes_, &Recipe::verbatim)) {
    if (!file_) file_ = std::make_shared<File>(File::scratch(offload_folder_));
    const auto [entry, is_new] = on_disk_.try_emplace(supply->key(), supply);
    if (is_new) supply->file_offset_ = std::exchange(file_bytes_, file_bytes_ + supply->bytes());
    supply = entry->second;
    lock.unlock();
    supply->keep_in_file(file_);
  }
  return supply;
}

}  // namespace tandem
