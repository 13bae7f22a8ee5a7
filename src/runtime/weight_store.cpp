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

HostWeights::HostWeights(const WeightSet& weights, const Graph& graph, const WeightGroup& weight_group)
    : bytes_(weight_group.bytes), offsets_(weight_group.offsets) {
  for (const TensorId id : weight_group.weights) {
    const Tensor& weight = graph.tensors[id];
    const int64_t offset = offsets_[recipes_.size()];
    key_ += formatted("{}: {}; ", offset, recipes_.emplace_back(weights, weight).identity());
    names_ += join(weight.source->names, "+") + ";";
    for (const MatrixPart& part : weight.source->parts)
      names_ += formatted("{} {};", part.first_row, part.first_column);
  }
  key_ += std::to_string(bytes_);
}

void HostWeights::prepare_recipes(const ByteRange& part) const {
  for (size_t i = 0; i < recipes_.size(); ++i) {
    if (part.overlaps({offsets_[i], offsets_[i] + recipes_[i].bytes()})) recipes_[i].prepare();
  }
}

void HostWeights::read(int64_t offset, const Buffer& target) const {
  if (!filled_) prepare_recipes({offset, offset + target.bytes});
  parallel_for(target.bytes, kPieceBytes, [&](int64_t begin, int64_t end) {
    if (filled_ && memory_) {
      std::copy_n(memory_->buffer().data + offset + begin, end - begin, target.data + begin);
      return;
    }
    if (file_) return file_->read(file_offset_ + offset + begin, {target.data + begin, target.data + end});
    for (size_t i = 0; i < recipes_.size(); ++i) {
      const int64_t start = offsets_[i] - offset;
      const ByteRange part{std::max(begin, start), std::min(end, start + recipes_[i].bytes())};
      if (part.size() > 0) recipes_[i].make({part.begin - start, part.end - start}, target.data + part.begin);
    }
  });
}

void HostWeights::keep_in_memory(Backend& backend) {
  const std::scoped_lock lock(fill_mutex_);
  if (filled_) return;
  if (!memory_) memory_ = std::make_unique<HostBuffer>(backend, bytes_);
  read(0, memory_->buffer());
  filled_ = true;
}

void HostWeights::keep_in_file(const std::shared_ptr<File>& file) {
  const std::scoped_lock lock(fill_mutex_);
  if (filled_) return;
  prepare_recipes({0, bytes_});
  parallel_for(bytes_, kPieceBytes, [&](int64_t begin, int64_t end) {
    std::vector<std::byte> piece(end - begin);
    read(begin, {.data = piece.data(), .bytes = end - begin});
    file->write(file_offset_ + begin, piece);
  });
  file_ = file;
  filled_ = true;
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

std::shared_ptr<const HostWeights> WeightStore::prepare(const WeightSet& weights, const Graph& graph,
                                                        const WeightGroup& weight_group) {
  auto host_weights = std::make_shared<HostWeights>(weights, graph, weight_group);
  if (weight_group.source == WeightTier::Checkpoint) return host_weights;

  // The place is claimed under the lock and filled outside it, so devices prepare different weight groups side by side.
  std::unique_lock lock(mutex_);
  const bool is_in_memory = in_memory_.contains(host_weights->key());
  if (weight_group.source == WeightTier::Host && !is_in_memory) drop_variants_in_memory(*host_weights);
  if (weight_group.source == WeightTier::Host && (is_in_memory || make_room(host_weights->bytes()))) {
    kept_bytes_ += is_in_memory ? 0 : host_weights->bytes();
    host_weights = in_memory_.try_emplace(host_weights->key(), host_weights).first->second;
    lock.unlock();
    host_weights->keep_in_memory(backend_);
    return host_weights;
  }
  host_weights->memory_.reset();
  if (std::ranges::all_of(host_weights->recipes_, &Recipe::verbatim)) return host_weights;

  if (!file_) file_ = std::make_shared<File>(File::scratch(offload_folder_));
  if (!on_disk_.contains(host_weights->key())) {
    std::erase_if(on_disk_, [&](const auto& entry) {
      return entry.second.use_count() == 1 && entry.second->names_ == host_weights->names_;
    });
    host_weights->file_offset_ = find_gap_in_file(host_weights->bytes());
  }
  host_weights = on_disk_.try_emplace(host_weights->key(), host_weights).first->second;
  lock.unlock();
  host_weights->keep_in_file(file_);
  return host_weights;
}

std::unique_ptr<HostBuffer> WeightStore::staging_buffer(int64_t bytes) {
  auto buffer = std::make_unique<HostBuffer>(backend_, bytes);
  if (buffer->is_pinned() || bytes == 0) return buffer;
  const std::scoped_lock lock(mutex_);
  int64_t unpinned = 0;
  std::erase_if(in_memory_, [&](const auto& entry) {
    const HostWeights& weights = *entry.second;
    if (unpinned >= bytes || entry.second.use_count() > 1 || weights.pinned() == nullptr) return false;
    unpinned += weights.bytes();
    return true;
  });
  kept_bytes_ -= unpinned;
  return unpinned > 0 ? std::make_unique<HostBuffer>(backend_, bytes) : std::move(buffer);
}

void WeightStore::drop_variants_in_memory(HostWeights& host_weights) {
  std::erase_if(in_memory_, [&](const auto& entry) {
    if (entry.second.use_count() > 1 || entry.second->names_ != host_weights.names_) return false;
    HostWeights& variant = *entry.second;
    const std::scoped_lock fill_lock(variant.fill_mutex_);
    kept_bytes_ -= variant.bytes();
    // Pinning new memory would take longer than filling it.
    if (variant.bytes() == host_weights.bytes() && !host_weights.memory_)
      host_weights.memory_ = std::move(variant.memory_);
    return true;
  });
}

int64_t WeightStore::find_gap_in_file(int64_t bytes) const {
  std::map<int64_t, int64_t> taken;
  for (const auto& [key, host_weights] : on_disk_) taken.emplace(host_weights->file_offset_, host_weights->bytes());
  int64_t place = 0;
  for (const auto& [offset, size] : taken) {
    if (place + bytes <= offset) break;
    place = offset + size;
  }
  return place;
}

}  // namespace tandem
