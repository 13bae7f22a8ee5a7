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

  /// Requests are each for one image, as from `expand`. Throws DoesNotFit as `generate` would.
  Deployment plan(std::span<const Request> requests);
  /// Pictures arrive as they are finished, in any order. If it throws, those that were finished have been handed over.
  Summary generate(std::span<const Request> requests, Observer& observer);

  /// The largest square that would fit for this request, whatever its own size.
  std::optional<Size> largest_square(const Request& request);

 private:
  std::vector<Task> tasks_of(std::span<const Request> requests) const;
  Crew::Executables executables_of(const PlansByShape& plans);
  Summary run(const Agenda& agenda, Observer& observer);

  Policy policy_;
  std::optional<DType> precision_;
  Hardware hardware_;
  Model model_;
  AgendaMaker agendas_;
  std::filesystem::path offload_folder_;
  std::optional<WeightStore> store_;
  LruCache<const Plan*, std::shared_ptr<Executable>> executables_{16};
};

}  // namespace tandem
