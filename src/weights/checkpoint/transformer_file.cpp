#include "weights/checkpoint/transformer_file.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"
#include "weights/checkpoint/distillation.h"
#include "weights/checkpoint/inferred_config.h"
#include "weights/checkpoint/names.h"
#include "weights/checkpoint/text_encoders.h"
#include "weights/checkpoint/transformer_names.h"

namespace tandem {
using nlohmann::json;
namespace {

/// It has the tensors of FLUX.1-dev.
void refuse_kontext(const TensorFile& file, const std::filesystem::path& path) {
  const auto refuse_if_named = [&](std::string_view text, std::string_view where) {
    if (to_lower(text).find("kontext") == std::string::npos) return;
    throw InputError(
        "{} is FLUX.1 Kontext, going by its {}, which Tandem does not run; FLUX.2 klein edits pictures too",
        path.string(), where);
  };
  for (const char* key : {"modelspec.architecture", "modelspec.title", "general.name"}) {
    if (const auto found = file.metadata.find(key); found != file.metadata.end())
      refuse_if_named(found->second, "metadata");
  }
  refuse_if_named(path.filename().string(), "name");
}

void find_variant(const TensorFile& file, const std::filesystem::path& path, SingleFile& model) {
  if (model.architecture == Architecture::Flux) {
    model.distilled = !model.tensors.contains("transformer.time_text_embed.guidance_embedder.linear_1.weight");
    model.variant_source = "its tensors";
  } else if (const auto declared = distilled_by_metadata(file.metadata)) {
    model.distilled = declared;
    model.variant_source = "its metadata";
  } else if (const auto named = distilled_by_name(model.architecture, path.stem().string())) {
    model.distilled = named;
    model.variant_source = "its file name";
  }
}

/// As its authors published it.
json scheduler_config(const SingleFile& model) {
  json config = {{"_class_name", "FlowMatchEulerDiscreteScheduler"}, {"num_train_timesteps", 1000}};
  if (model.architecture == Architecture::ZImage) {
    config["shift"] = model.distilled.value_or(true) ? kZImageTurboShift : kZImageBaseShift;
    config["use_dynamic_shifting"] = false;
    return config;
  }
  const bool is_schnell = model.architecture == Architecture::Flux && model.distilled == true;
  config.update({{"base_image_seq_len", 256},
                 {"base_shift", 0.5},
                 {"max_image_seq_len", 4096},
                 {"max_shift", 1.15},
                 {"shift", is_schnell ? 1.0 : 3.0},
                 {"use_dynamic_shifting", !is_schnell}});
  return config;
}

json index_config(const SingleFile& model) {
  if (model.architecture == Architecture::Flux) return {{"_class_name", "FluxPipeline"}};
  if (model.architecture == Architecture::ZImage) return {{"_class_name", "ZImagePipeline"}};
  json config = {{"_class_name", "Flux2KleinPipeline"}};
  if (model.distilled) config["is_distilled"] = *model.distilled;
  return config;
}

}  // namespace

SingleFile read_transformer_file(Architecture architecture, const TensorFile& file, const std::filesystem::path& path) {
  if (architecture == Architecture::Flux) refuse_kontext(file, path);
  SingleFile model{.architecture = architecture};
  const TensorMap transformer = transformer_tensors(architecture, file.tensors, path);
  model.add("transformer", transformer, infer_transformer_config(architecture, transformer, path));
  if (const TensorMap vae = vae_tensors(file.tensors); !vae.empty()) model.add("vae", vae, infer_vae_config(vae, path));
  const TextEncoders encoders = text_encoders_within(file, path);
  for (const EncoderKind kind : encoders_of(architecture)) {
    const auto found = encoders.find(kind);
    if (found != encoders.end()) model.add(component_of(kind), found->second.tensors, found->second.config_json);
  }
  find_variant(file, path, model);
  model.configs["scheduler"] = scheduler_config(model).dump();
  model.configs["model_index"] = index_config(model).dump();
  return model;
}

}  // namespace tandem
