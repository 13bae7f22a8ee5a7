// The one way in: it owns the devices and a model, plans, and makes images. It writes no file and draws no progress.
#pragma once

#include <memory>
#include <span>

#include "engine/crew.h"
#include "engine/policy.h"
#include "engine/refusal.h"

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

/// One call at a time.
class Engine {
 public:
  /// Checks the options, then the devices, then the model. It loads no weights. Tests may give their own back end.
  explicit Engine(const EngineOptions& options, std::unique_ptr<Backend> backend = nullptr);

  const Model& model() const { return model_; }
  Hardware& hardware() { return hardware_; }

  /// Requests are each for one image, as from `expand`. Of several shapes, the plan is for the most demanding.
  Deployment plan(std::span<const Request> requests);
  /// Pictures arrive as they are finished, in any order. If it throws, those that were finished have been handed over.
  Summary generate(std::span<const Request> requests, Observer& observer);

  /// The largest square that would fit for this request, whatever its own size.
  std::optional<Size> largest_square(const Request& request);

 private:
  using Executables = std::map<ImageShape, std::shared_ptr<Executable>>;

  /// `ids` makes it for one given group of devices.
  const Deployment& deploy(const ImageShape& shape, int steps, int images, const std::vector<int>& ids = {});
  std::vector<ImageShape> shapes_of(std::span<const Request> requests) const;
  Executables executables_for(const Group& group, std::span<const ImageShape> shapes, int steps);
  Summary run(std::span<const Request> requests, Observer& observer);

  Policy policy_;
  Balance balance_;
  std::optional<DType> precision_;
  Hardware hardware_;
  Model model_;
  std::optional<WeightStore> store_;
  std::filesystem::path offload_folder_;
  LruCache<std::tuple<ImageShape, int, int, std::vector<int>>, Deployment> deployments_{32};
  LruCache<const Plan*, std::shared_ptr<Executable>> executables_{16};
};

}  // namespace tandem
