#include "plan/search/candidate.h"

#include <algorithm>

#include "plan/search/cost.h"

namespace tandem {

Strategy Candidate::strategy() const {
  if (is_placed) return Strategy::Placed;
  if (mesh.rows > 1) return Strategy::Rows;
  if (mesh.stages > 1) return Strategy::Interleaved;
  return mesh.cfg > 1 ? Strategy::GuidanceSplit : Strategy::Whole;
}

Forecast forecast_of(const Candidate::Lowered& lowered, const HostProfile& host, std::span<const int> model_calls) {
  const Plan& plan = *lowered.plan;
  Forecast forecast{.streams = Group{.plan = lowered.plan}.streams(), .host_bytes = plan.fixed_host_bytes()};
  forecast.reloads = std::ranges::any_of(
      plan.weight_groups, [](const WeightGroup& group) { return group.source != WeightTier::Checkpoint; });
  for (int images = 1; images <= plan.slots; ++images) {
    forecast.seconds.push_back(predict_seconds(plan, host, model_calls, images));
  }
  size_t loop = 0;
  for (size_t stage = 0; stage < plan.graph.stages.size(); ++stage) {
    if (!plan.graph.stages[stage].loops) continue;
    const double calls = model_calls[loop++];
    // The weights that stay are loaded before a stage's first input is fed. Any later load is repeated in each step.
    bool has_begun = false;
    for (int i = plan.stage_starts[stage]; i < plan.stage_starts[stage + 1]; ++i) {
      const Instruction& upload = plan.instructions[i];
      if (upload.action != Action::LoadWeights) has_begun = true;
      if (!has_begun || upload.action == Action::Input || upload.stream == Stream::Download) continue;
      const double bytes = calls * static_cast<double>(upload.copied_bytes(/*to_host=*/false));
      forecast.shared_link_seconds += bytes / host.rates.upload;
      if (upload.action == Action::LoadWeights && plan.weight_groups[upload.weight_group].source == WeightTier::Disk) {
        forecast.disk_seconds += bytes / host.disk_rate;
      }
    }
  }
  for (const std::vector<ByteRange>& ranges : lowered.permanent_ranges) {
    for (const ByteRange& range : ranges) forecast.permanent_bytes += range.size();
  }
  return forecast;
}

std::vector<Mesh> meshes_of(int devices, int cfg_branches) {
  std::vector<Mesh> meshes;
  for (int stages = 1; stages <= devices; ++stages) {
    for (int cfg = cfg_branches; cfg >= 1; --cfg) {
      if (devices % (cfg * stages) == 0) meshes.push_back({cfg, devices / (cfg * stages), stages});
    }
  }
  return meshes;
}

std::vector<Candidate> row_candidates(const Mesh& mesh, int cfg_branches) {
  // Two branches that share the stages overlap better if each passes through them several times.
  const bool branches_share_stages = mesh.stages > 1 && mesh.cfg < cfg_branches;
  std::vector<Candidate> result;
  for (const int virtual_stages : branches_share_stages ? std::vector{2, 4, 6} : std::vector{1}) {
    for (const Gathering gathering : {Gathering::Inputs, Gathering::Keys}) {
      if (gathering == Gathering::Keys && mesh.rows == 1) continue;
      result.push_back(
          {.mesh = mesh, .cfg_parallel = cfg_branches == 2, .gathering = gathering, .virtual_stages = virtual_stages});
    }
  }
  return result;
}

// With one image in flight, only CFG branches and more virtual stages can hide the bubble at the start and end of each
// step. With several images, the others hide it.
std::vector<Candidate> pipeline_candidates(int devices, int cfg_branches, int slots) {
  std::vector<Candidate> result;
  const auto add_each = [&](bool cfg_parallel, std::initializer_list<int> virtual_stages) {
    for (const int count : virtual_stages) {
      result.push_back(
          {.mesh = {.stages = devices}, .cfg_parallel = cfg_parallel, .slots = slots, .virtual_stages = count});
    }
  };
  const bool is_guided = cfg_branches == 2;
  if (slots > 1) {
    // The earlier candidate wins a near tie. Short segments come first, since they lose least when a device is late.
    add_each(is_guided, {3});
    add_each(/*cfg_parallel=*/false, {1, 2});
    if (is_guided) add_each(/*cfg_parallel=*/true, {1});
  } else if (is_guided) {
    add_each(/*cfg_parallel=*/true, {2, 4, 6, 8});
  } else {
    add_each(/*cfg_parallel=*/false, {1, 3});
  }
  return result;
}

}  // namespace tandem
