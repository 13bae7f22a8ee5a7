#include "plan/search/explanation.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/bytes.h"
#include "base/format.h"
#include "base/text.h"

namespace tandem {
namespace {

std::string name_devices(const std::vector<int>& ids) {
  return formatted("{} {}", ids.size() == 1 ? "Device" : "Devices", join(ids));
}

/// How many runs on one device the first branch makes in a step.
int count_segments(const Plan& plan) {
  int segments = 0;
  int device = -1;
  for (const Instruction& run : plan.instructions) {
    if (run.action != Action::Run || run.slot != 0) continue;
    const Op& op = plan.graph.ops[run.launches.front().op];
    if (plan.graph.stages[op.stage].loops && op.branch == 0)
      segments += std::exchange(device, run.device) != run.device ? 1 : 0;
  }
  return segments;
}

std::string describe_rows(const Mesh& mesh) {
  std::string text = mesh.devices() == mesh.rows ? "a band of the image's rows each"
                                                 : formatted("the image in {} bands of rows", mesh.rows);
  if (mesh.stages > 1) text += formatted(", in each of {} shards of the denoiser", mesh.stages);
  return mesh.cfg > 1 ? text + ", for each guidance pass" : text;
}

std::string describe_strategy(const Group& group) {
  const std::string in_flight = group.plan->slots > 1 ? formatted(", with {} images in flight", group.plan->slots) : "";
  switch (group.plan->devices.size() == 1 ? Strategy::Whole : group.strategy) {
    case Strategy::Whole:
      return group.plan->slots > 1 ? "the whole model" + in_flight + " that share each fetched weight"
                                   : "the whole model";
    case Strategy::Rows: return describe_rows(group.plan->mesh);
    case Strategy::GuidanceSplit: return "one guidance pass each, side by side";
    case Strategy::Interleaved:
      if (group.plan->mesh.cfg > 1)
        return formatted("the denoiser in {} shards, for each guidance pass", group.plan->mesh.stages);
      return formatted("the denoiser in {} segments that alternate between them{}", count_segments(*group.plan),
                       in_flight);
    case Strategy::Placed: break;
  }
  return "each its own part of the model" + in_flight;
}

std::string describe_memory_savings(const Plan& plan) {
  std::string text;
  int64_t streamed = 0;
  for (const DevicePlan& device : plan.devices) streamed += device.streamed_bytes_per_step;
  const bool from_disk = std::ranges::count(plan.weight_groups, WeightTier::Disk, &WeightGroup::source) > 0;
  if (streamed > 0) {
    text += formatted(" {} of weights stream from {} in each step.", format_bytes(streamed),
                      from_disk ? "RAM and disk" : "RAM");
  } else if (!std::ranges::all_of(plan.weight_groups,
                                  [](const WeightGroup& b) { return b.source == WeightTier::Checkpoint; })) {
    text +=
        " The encoders, the denoiser and the decoder take turns in memory, so some weights are fetched once for each "
        "image.";
  }
  if (plan.splits_rows && plan.mesh.rows == 1) text += " Each decodes a band of the image's rows.";
  if (plan.is_tiled) {
    const bool spills = std::ranges::count(plan.graph.tensors, TensorKind::Spilled, &Tensor::kind) > 0;
    const bool upscales = plan.graph.stages.back().name == "upscale";
    text += formatted(" The {} is tiled in bands{}.", upscales ? "upscaler" : "decoder",
                      spills ? ", and keeps its largest tensors in RAM" : "");
  }
  return text;
}

}  // namespace

std::vector<std::string> explain(const Deployment& deployment, std::span<const DeviceProfile> devices,
                                 const Policy& policy, const std::optional<Group>& alone) {
  std::vector<std::string> reasons;
  std::set<int> used;
  int images = 0;
  for (const Wave& wave : deployment.waves) {
    if (images > 0) {
      reasons.push_back(formatted("The last {} would leave devices idle, so then:",
                                  wave.images == 1 ? "image" : formatted("{} images", wave.images)));
    }
    if (wave.groups.size() > 1)
      reasons.push_back(formatted("{} replicas share {} images.", wave.groups.size(), wave.images));
    for (const Group& group : wave.groups) {
      reasons.push_back(formatted("{}: {}.{}", name_devices(group.ids()), describe_strategy(group),
                                  describe_memory_savings(*group.plan)));
      for (const int id : group.ids()) used.insert(id);
    }
    images += wave.images;
  }

  std::vector<int> idle;
  for (const DeviceProfile& device : devices) {
    if (!used.contains(device.id)) idle.push_back(device.id);
  }
  if (!idle.empty()) {
    const char* why = policy.mode == Mode::Map    ? "not in the map"
                      : policy.mode == Mode::Auto ? "no plan with more devices is predicted to be faster"
                                                  : "not needed, or too small";
    reasons.push_back(formatted("{}: left out ({}).", name_devices(idle), why));
  }
  if (policy.mode == Mode::Auto && used.size() > 1) {
    reasons.push_back(alone ? formatted("That is predicted to be {:.2f}x as fast as device {} alone.",
                                        images * alone->seconds.front() / deployment.seconds(), alone->ids().front())
                            : "The fastest device alone has too little memory.");
  }
  return reasons;
}

}  // namespace tandem
