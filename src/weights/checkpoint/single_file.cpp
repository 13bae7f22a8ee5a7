#include "weights/checkpoint/single_file.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/format.h"
#include "base/text.h"
#include "formats/tensor/tensor_file.h"
#include "weights/catalog/model_files.h"
#include "weights/catalog/yaml_files.h"
#include "weights/checkpoint/file_contents.h"
#include "weights/checkpoint/inferred_config.h"
#include "weights/checkpoint/names.h"
#include "weights/checkpoint/transformer_file.h"

namespace tandem {
namespace {

constexpr int64_t kLatentPixels = 8;

/// In lower case, and empty where there is none.
std::string metadata(const TensorFile& file, const std::string& key) {
  const auto found = file.metadata.find(key);
  return found != file.metadata.end() ? to_lower(trim(found->second)) : "";
}

bool is_turbo(const TensorFile& file) {
  return metadata(file, "modelspec.architecture").find("turbo") != std::string::npos;
}

/// SDXL base's, but for what empty tensors, a trainer's metadata or A1111's config beside the file say.
std::string scheduler_config(const TensorFile& file, const std::filesystem::path& path) {
  const std::string declared = metadata(file, "modelspec.prediction_type") + metadata(file, "modelspec.predict_key");
  bool velocity =
      file.tensors.contains("v_pred") || declared.starts_with('v') || metadata(file, "ss_v_parameterization") == "true";
  if (const auto config = ldm_config_beside(path)) velocity |= declares_v_prediction(*config);
  const bool zero_snr = file.tensors.contains("ztsnr") || declared.find("snr") != std::string::npos ||
                        (velocity && metadata(file, "ss_zero_terminal_snr") == "true");
  // Only trailing steps begin at the last timestep: the one without signal, and the one that Turbo was distilled from.
  return formatted(R"({{"_class_name": "Euler{}DiscreteScheduler", "beta_schedule": "scaled_linear", )"
                   R"("beta_start": 0.00085, "beta_end": 0.012, "steps_offset": 1, "prediction_type": "{}", )"
                   R"("rescale_betas_zero_snr": {}, "timestep_spacing": "{}"}})",
                   is_turbo(file) ? "Ancestral" : "", velocity ? "v_prediction" : "epsilon", zero_snr,
                   zero_snr || is_turbo(file) ? "trailing" : "leading");
}

/// The width and the height, in latents, that it was made for. Nothing where the file names none that can be drawn.
std::optional<std::array<int64_t, 2>> declared_latents(const TensorFile& file) {
  constexpr int64_t kMinLatents = 8;
  constexpr int64_t kMaxLatents = 512;
  const std::string resolution = metadata(file, "modelspec.resolution");
  const auto sides = split(resolution.empty() && is_turbo(file) ? "512" : std::string_view(resolution), 'x');
  const std::array latents = {parse_integer(sides.front()).value_or(0) / kLatentPixels,
                              parse_integer(sides.back()).value_or(0) / kLatentPixels};
  if (std::ranges::min(latents) < kMinLatents || std::ranges::max(latents) > kMaxLatents) return std::nullopt;
  return latents;
}

void follow_metadata(const TensorFile& file, SingleFile& model) {
  std::vector<std::string> defaults;
  if (is_turbo(file)) defaults.emplace_back(kTurboDefaults);
  if (const auto latents = declared_latents(file)) {
    const auto [width, height] = *latents;
    defaults.push_back(formatted(R"("size": "{}x{}")", width * kLatentPixels, height * kLatentPixels));
    nlohmann::json unet = nlohmann::json::parse(model.configs.at("unet"));
    unet["sample_size"] = std::lround(std::sqrt(width * height));
    model.configs["unet"] = unet.dump();
  }
  model.defaults = formatted("{{{}}}", join(defaults));
}

std::string index_config(bool refiner) {
  return formatted(R"({{"_class_name": "StableDiffusionXL{}Pipeline", "force_zeros_for_empty_prompt": {}{}}})",
                   refiner ? "Img2Img" : "", !refiner, refiner ? R"(, "requires_aesthetics_score": true)" : "");
}

}  // namespace

void SingleFile::add(const std::string& component, const TensorMap& own, std::string config) {
  configs[component] = std::move(config);
  for (const auto& [name, tensor] : own) tensors.emplace(formatted("{}.{}", component, name), tensor);
}

SingleFile read_single_file(const std::filesystem::path& path) {
  const TensorFile file = read_tensor_file(path);
  if (expect_contents(file.tensors, path, {Contents::Checkpoint, Contents::Transformer}) == Contents::Transformer) {
    return read_transformer_file(architecture_of(file.tensors), file, path);
  }

  SingleFile model;
  const TensorMap unet = unet_tensors(tensors_under(file.tensors, "model.diffusion_model."));
  model.add("unet", unet, infer_unet_config(unet, path));
  if (const TensorMap vae = vae_tensors(file.tensors); !vae.empty()) model.add("vae", vae, infer_vae_config(vae, path));

  // The refiner has OpenCLIP's encoder alone, so there it comes first.
  const TensorMap alone = tensors_under(file.tensors, "conditioner.embedders.0.model.");
  const bool refiner = !alone.empty();
  const TensorMap second =
      open_clip_tensors(refiner ? alone : tensors_under(file.tensors, "conditioner.embedders.1.model."));
  model.add("text_encoder_2", second, infer_text_encoder_config(second, /*second=*/true, path));
  TensorMap first;
  for (const auto& [name, tensor] : tensors_under(file.tensors, "conditioner.embedders.0.transformer.")) {
    first.emplace(canonical_name("text_encoder", name), tensor);
  }
  if (!first.empty()) model.add("text_encoder", first, infer_text_encoder_config(first, /*second=*/false, path));

  model.configs["scheduler"] = scheduler_config(file, path);
  model.configs["model_index"] = index_config(refiner);
  follow_metadata(file, model);
  return model;
}

}  // namespace tandem
