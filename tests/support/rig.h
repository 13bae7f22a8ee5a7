// Runs any graph through assembly and the runtime, without the engine above them.
#pragma once

#include "plan/lower/lower.h"
#include "plan/verifier.h"
#include "runtime/runner.h"
#include "support/files.h"
#include "weights/checkpoint/checkpoint.h"

namespace tandem::test {

class Rig {
 public:
  /// Opens every device of the back end.
  Rig(Backend& backend, const std::filesystem::path& model)
      : checkpoint_(Checkpoint::open({model})), store_(backend, offload_.path()) {
    for (const DeviceInfo& info : backend.devices()) {
      devices_.push_back({backend.open(info.id)});
      profiles.push_back({.id = info.id, .capabilities = info.capabilities, .limit_bytes = info.free_bytes});
    }
  }

  const Checkpoint& checkpoint() const { return checkpoint_; }
  const Plan& plan() const { return *executable_.plan; }

  /// Replaces the plan before, and so may find weights in place.
  Runner& start(const Graph& graph, const PlanOptions& choices) {
    runner_.reset();
    executable_ = {std::make_shared<Plan>(lower(graph, profiles, host, choices).plan.value())};
    verify(plan());
    store_.set_limit(host.limit_bytes);
    std::vector<OpenDevice*> devices;
    devices.reserve(devices_.size());
    for (OpenDevice& device : devices_) devices.push_back(&device);
    const WeightSet weights(std::make_shared<TensorMap>(checkpoint_.tensors()), checkpoint_.name());
    return runner_.emplace(executable_, weights, devices, store_, [](int64_t) {});
  }

  std::vector<float> output(std::string_view name, int slot = 0) {
    const Runner::Result result = runner_->output(name, slot);
    std::vector<float> values(result.tensor.shape.elements());
    convert(result.data.data(), result.tensor.dtype, values.data(), DType::F32, std::ssize(values));
    return values;
  }

  std::vector<DeviceProfile> profiles;
  HostProfile host{64 * kGiB};

 private:
  TempFolder offload_;
  Checkpoint checkpoint_;
  WeightStore store_;
  std::vector<OpenDevice> devices_;
  Executable executable_;
  std::optional<Runner> runner_;
};

}  // namespace tandem::test
