// The host's side of the weights: where each weight group's bytes come from, ready to upload. One store serves every
// device, so replicas that stream share one copy.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <mutex>

#include "backend/host_buffer.h"
#include "plan/plan.h"
#include "weights/recipe.h"

namespace tandem {

/// One weight group's bytes: kept in pinned memory, kept in the offload file, or else made from the checkpoint each
/// time.
class HostWeights {
 public:
  HostWeights(const WeightSet& weights, const Graph& graph, const WeightGroup& weight_group);

  /// Equal for weight groups of equal bytes, whatever plan, model and LoRAs they are from.
  const std::string& key() const { return key_; }
  int64_t bytes() const { return bytes_; }
  /// All of it, where it is kept in memory that could be pinned.
  const Buffer* pinned() const { return memory_ && memory_->is_pinned() ? &memory_->buffer() : nullptr; }
  /// Fills `target` from `offset` on, with several threads.
  void read(int64_t offset, const Buffer& target) const;

 private:
  friend class WeightStore;

  void prepare_recipes(const ByteRange& part) const;
  void keep_in_memory(Backend& backend);
  void keep_in_file(const std::shared_ptr<File>& file);

  std::string key_;
  /// Equal for the variants of one weight group: those of another LoRA, or of another model.
  std::string names_;
  int64_t bytes_;
  std::vector<Recipe> recipes_;
  std::vector<int64_t> offsets_;

  // Not a once_flag, which under ThreadSanitizer never recovers from a first try that throws.
  std::mutex fill_mutex_;
  bool filled_ = false;  // Once it is set, the memory or the file is what is read.
  std::unique_ptr<HostBuffer> memory_;
  std::shared_ptr<File> file_;
  int64_t file_offset_ = 0;
};

/// Thread-safe.
class WeightStore {
 public:
  /// The back end must outlive it.
  WeightStore(Backend& backend, std::filesystem::path offload_folder);

  /// Bounds the memory that it keeps, and drops what is unused to get within that.
  void set_limit(int64_t bytes);

  /// The weight group's bytes, kept where its `source` asks. Past the limit, Host becomes Disk. It takes the place of
  /// the unused variants of its weight group, so that switching LoRAs or models grows neither the memory nor the file.
  std::shared_ptr<const HostWeights> prepare(const WeightSet& weights, const Graph& graph,
                                             const WeightGroup& weight_group);

  /// Memory that every copy of a plan passes through. Where the host pins no more, unused weights make way for it.
  std::unique_ptr<HostBuffer> staging_buffer(int64_t bytes);

 private:
  using ByKey = std::map<std::string, std::shared_ptr<HostWeights>>;

  bool make_room(int64_t bytes);
  /// Drops the unused variants of a weight group. `host_weights` takes over the memory of one that has its size.
  void drop_variants_in_memory(HostWeights& host_weights);
  int64_t find_gap_in_file(int64_t bytes) const;

  Backend& backend_;
  std::filesystem::path offload_folder_;

  std::mutex mutex_;
  int64_t limit_ = 0;
  int64_t kept_bytes_ = 0;
  ByKey in_memory_;
  ByKey on_disk_;
  std::shared_ptr<File> file_;
};

}  // namespace tandem
