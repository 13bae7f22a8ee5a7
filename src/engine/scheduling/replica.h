// One group of devices at work. It has a slot for each image in flight, and moves each through the plan's stages.
#pragma once

#include "base/system.h"
#include "engine/batch.h"
#include "engine/loading/model_cache.h"

namespace tandem {

/// One group's way to make an image.
struct GroupPlan {
  std::shared_ptr<Executable> executable;
  /// Predicted, with every slot in use.
  double seconds = 0;

  const Plan& plan() const { return *executable->plan; }
  double images_per_second() const { return plan().slots / seconds; }
};

/// An image that is ready for devices.
struct PreparedImage : ImageTask {
  std::shared_ptr<Batch> batch;
  /// Null for an upscaler, which takes only the image of `pictures`.
  std::unique_ptr<ImageInputs> inputs;
  /// See ImageStarted.
  double amortized_seconds = 0;
  /// The groups that may take it, and then the one that has.
  std::vector<GroupPlan> candidates;
  GroupPlan chosen;
  Balance balance = Balance::SoonestFinish;
  /// This and the later images that those groups will share.
  int images_left = 1;

  void fill(const Tensor& input, int call, std::span<std::byte> target) const;
  /// Throws an Error if a value is not finite.
  Image picture_from(const Runner::Result& output) const;
};

/// For one thread.
class Replica {
 public:
  struct OnOverflow {
    /// Gets an image that is not finite, and has a wider autoencoder to try.
    std::function<void(std::shared_ptr<Batch>, ImageTask)> retry;
    /// Gets the model whose image the wider one has mended.
    std::function<void(std::shared_ptr<const Model>)> mended;
  };

  Replica(Hardware& hardware, WeightStore& store, OnOverflow on_overflow)
      : hardware_(hardware), store_(store), on_overflow_(std::move(on_overflow)) {}

  /// Moves the image into a free slot. Another plan or other weights are loaded first, and need every slot to be free.
  /// If it throws, the image is left as it was.
  void admit(PreparedImage& image);
  /// Queues one model call for each image in a slot, with whatever stages come before or after it.
  void step();
  /// Waits for the images whose last stage has been queued, and hands them to their batches.
  void deliver();
  void fail_all(const std::exception_ptr& error);

  int occupied_slots() const;
  bool has_work() const { return occupied_slots() > 0 || !decoding_.empty(); }

 private:
  struct Slot {
    PreparedImage image;
    int index = 0;
    int stage = 0;
    size_t pass = 0;
    /// The model calls queued in this pass, and in all passes.
    int call = 0;
    int calls_queued = 0;
    int steps_reported = 0;
    Stopwatch watch;
  };
  /// All of a request that the text stage depends on, beside the plan and the weights.
  using TextKey = std::tuple<std::string, std::optional<std::string>, bool, bool, bool, std::optional<int>, Embeddings>;

  const Plan& plan() const { return *executable_->plan; }
  void load(const PreparedImage& image);
  void run_stage(int stage);
  /// Of the prompts that the slot's image is to encode next.
  std::shared_ptr<const EncodedText>& cached_text(const Slot& slot);
  /// Returns whether any prompt is left for the text stage.
  bool take_cached_texts(const Slot& slot);
  std::shared_ptr<const EncodedText> read_text(int slot);
  void report_progress(Slot& slot);

  Hardware& hardware_;
  WeightStore& store_;
  OnOverflow on_overflow_;
  std::shared_ptr<Executable> executable_;
  std::shared_ptr<const WeightSet> weights_;
  std::optional<Runner> runner_;
  std::vector<Usage> usage_;
  LruCache<TextKey, std::shared_ptr<const EncodedText>> texts_{8};
  // After the runner, so that their batches end before it waits for a device that may have failed.
  std::vector<std::optional<Slot>> slots_;
  std::vector<Slot> decoding_;
};

}  // namespace tandem
