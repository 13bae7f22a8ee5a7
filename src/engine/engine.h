// The one way in: it owns the devices and the models, plans, and makes images. It writes no file and draws no progress.
#pragma once

#include <memory>
#include <span>

#include "engine/feed.h"
#include "engine/plan_cache.h"
#include "engine/policy.h"
#include "engine/refusal.h"
#include "engine/replica.h"

namespace tandem {

struct Summary {
  /// Of every device, idle ones too.
  std::vector<Usage> devices;
  /// Sizing arenas, compiling and loading, until the first image can start.
  double load_seconds = 0;
  /// From then until the last picture has been handed over.
  double seconds = 0;
  double predicted_seconds = 0;
};

/// Where each request was written, such as "prompts.txt:3", for errors. It may be empty.
using Origins = std::span<const std::string>;

/// One call at a time.
class Engine {
 public:
  /// Checks the options and the devices. A model is opened when a request needs it. Tests may give their own back end.
  explicit Engine(const EngineOptions& options, std::unique_ptr<Backend> backend = nullptr);

  Hardware& hardware() { return hardware_; }

  /// Takes effect from the next image on.
  void set_placement(const PlacementOptions& options);

  /// Requests are each for one image, as from `expand`. Throws DoesNotFit as `generate` would.
  Deployment plan(std::span<const Request> requests, Origins origins = {}, const ResolvedFiles& files = {});
  /// Pictures arrive as they are finished, in any order. If it throws, those that were finished have been handed over.
  Summary generate(std::span<const Request> requests, Observer& observer, Origins origins = {});

  /// Makes what the feed gives until it closes. Each order ends in one picture or one failure. If it throws, a device
  /// or the host has failed, and the images in hand have not ended.
  void serve(Feed& feed, Observer& observer);

  /// The largest square that would fit for this request, whatever its own size.
  std::optional<Size> largest_square(const Request& request);

  /// Before it draws: takes the store of host weights that `common` points to, or if that has gone, points it to its
  /// own. Engines that share one must have the same kind of device and the same cap on the host.
  void share_store(std::weak_ptr<WeightStore>& common);

 private:
  Task task_of(const Order& order);
  Tasks tasks_of(std::span<const Request> requests, Origins origins = {}, const ResolvedFiles& files = {});
  WeightStore& store();
  Summary run(const BatchSchedule& agenda, Observer& observer);

  Policy policy_;
  Hardware hardware_;
  ModelCache models_;
  PlanCache agendas_;
  std::filesystem::path offload_folder_;
  std::shared_ptr<WeightStore> store_;
  /// The latest that the policy has been checked against.
  std::weak_ptr<const Model> checked_;
  LruCache<const Plan*, std::shared_ptr<Executable>> executables_{16};
};

}  // namespace tandem
