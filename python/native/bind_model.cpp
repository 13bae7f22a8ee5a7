// What Python needs to know of a model before and during a call. It needs files, and no device.
#include "base/error.h"
#include "engine/loading/model_loader.h"
#include "native/bindings.h"
#include "pipeline/sampling_plan.h"
#include "request/prompt.h"

namespace tandem::python {
namespace {

/// It keeps no file open.
struct ModelInfo {
  std::shared_ptr<const Family> family;
  Architecture architecture = Architecture::Sdxl;
  /// The checkpoint's own, whichever the family was made with.
  std::string scheduler_config;
  FamilyDefaults defaults;
  std::optional<bool> is_distilled;
};

/// It downloads no weights.
std::string_view architecture(EngineOptions given, const Request& request, nb::handle on_download) {
  given.checkpoint.need_weights = false;
  std::string_view name;
  with_downloads(std::move(given), on_download, [&](const EngineOptions& options) {
    name = name_of(ModelLoader(options).parts(request).checkpoint->architecture());
  });
  return name;
}

/// Opens, and if need be downloads, all that the request names.
ModelInfo open(const EngineOptions& given, const Request& request, nb::handle on_download) {
  ModelInfo model;
  with_downloads(given, on_download, [&](const EngineOptions& options) {
    ModelLoader loader(options);
    const ModelParts parts = loader.parts(request);
    for (const LoraUse& lora : all_loras(request)) loader.lora(lora.name, parts.checkpoint);
    Warnings repeated_at_each_call;
    loader.embeddings(request, repeated_at_each_call);
    model.family = assemble_model(parts).family;
    model.architecture = parts.checkpoint->architecture();
    model.scheduler_config = parts.checkpoint->config_text("scheduler");
    model.defaults = model.family->defaults(request);
    if (model.architecture == Architecture::Sdxl) return;
    const std::optional<ModelType> type = loader.with_defaults(request).model_type;
    model.is_distilled = type ? type == ModelType::Distilled : parts.checkpoint->is_distilled();
  });
  return model;
}

/// One for each step that runs, through both passes. The model must have been opened with the request's scheduler.
std::vector<double> timesteps(const ModelInfo& model, const Request& resolved) {
  const std::vector<PassSteps> passes = pass_steps(resolved, model.family->schedule(/*refines=*/false).prediction);
  std::vector<double> found;
  for (size_t index = 0; index < passes.size(); ++index) {
    const auto [steps, skipped] = passes[index];
    const DenoisePass pass{index, index == 0 ? *resolved.size : *resolved.hires_size};
    const SchedulerConfig config =
        model.family->schedule_for(resolved, pass, steps).under(resolved.conventions.value_or(Conventions::Diffusers));
    const std::vector<NoiseLevel> levels = noise_levels(config, *resolved.sampler, *resolved.schedule, steps);
    for (const NoiseLevel& level : std::span(levels).subspan(skipped)) found.push_back(level.timestep);
  }
  return found;
}

/// Whether Tandem can follow it, for any model.
void check_scheduler(std::string_view json) {
  const SchedulerConfig config = SchedulerConfig::read({json, "scheduler"});
  if (!config.sampler) throw InputError("Tandem does not support {}", config.description);
  if (config.refusals.contains(*config.sampler)) throw InputError("{}", config.refusals.at(*config.sampler));
}

void check_scheduler_for(const ModelInfo& model, std::string_view json) {
  const SchedulerConfig config = SchedulerConfig::read({json, "scheduler"});
  const bool needs_flow = model.family->schedule(/*refines=*/false).prediction == Prediction::Flow;
  if ((config.prediction == Prediction::Flow) == needs_flow) return;
  throw InputError("scheduler: {} cannot sample {}, which is {}", config.description, name_of(model.architecture),
                   needs_flow ? "a flow model; use FlowMatchEulerDiscreteScheduler, and for another solver, sampler="
                              : "no flow model; use EulerDiscreteScheduler");
}

}  // namespace

void bind_model(nb::module_& module) {
  nb::class_<ModelInfo>(module, "Model")
      .def_ro("scheduler_config", &ModelInfo::scheduler_config)
      .def_ro("is_distilled", &ModelInfo::is_distilled)
      .def_prop_ro("side", [](const ModelInfo& model) { return model.defaults.size.width; })
      .def_prop_ro("side_multiple", [](const ModelInfo& model) { return model.defaults.side_multiple; })
      .def("check_scheduler", check_scheduler_for)
      .def("timesteps", timesteps);
  module.def("architecture", architecture).def("open", open).def("check_scheduler", check_scheduler);
}

}  // namespace tandem::python
