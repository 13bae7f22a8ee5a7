#include "weights/single_file.h"

#include "base/format.h"
#include "base/text.h"
#include "formats/tensor_file.h"
#include "weights/checkpoint_names.h"
#include "weights/file_contents.h"
#include "weights/inferred_config.h"

namespace tandem {
namespace {

/// SDXL base's, but for what empty tensors or a trainer's metadata say.
std::string scheduler_config(const TensorFile& file) {
  const auto declared = file.metadata.find("modelspec.prediction_type");
  const std::string prediction = declared != file.metadata.end() ? to_lower(declared->second) : "";
  const bool velocity = file.tensors.contains("v_pred") || prediction.starts_with('v');
  const bool zero_snr = file.tensors.contains("ztsnr") || prediction.ends_with("snr");
  // Only trailing steps begin at the last timestep, the one without signal.
  return formatted(R"({{"_class_name": "EulerDiscreteScheduler", "beta_schedule": "scaled_linear", )"
                   R"("beta_start": 0.00085, "beta_end": 0.012, "steps_offset": 1, "prediction_type": "{}", )"
                   R"("rescale_betas_zero_snr": {}, "timestep_spacing": "{}"}})",
                   velocity ? "v_prediction" : "epsilon", zero_snr, zero_snr ? "trailing" : "leading");
}

std::string index_config(bool refiner) {
  return formatted(R"({{"_class_name": "StableDiffusionXL{}Pipeline", "force_zeros_for_empty_prompt": {}{}}})",
                   refiner ? "Img2Img" : "", !refiner, refiner ? R"(, "requires_aesthetics_score": true)" : "");
}

}  // namespace

SingleFile read_single_file(const std::filesystem::path& path) {
  const TensorFile file = read_tensor_file(path);
  expect_contents(file.tensors, path, {Contents::Checkpoint});

  SingleFile model;
  const auto add = [&](const std::string& component, const TensorMap& tensors, std::string config) {
    model.configs[component] = std::move(config);
    for (const auto& [name, tensor] : tensors) model.tensors.emplace(formatted("{}.{}", component, name), tensor);
  };
  const TensorMap unet = unet_tensors(tensors_under(file.tensors, "model.diffusion_model."));
  add("unet", unet, infer_unet_config(unet, path));
  if (const TensorMap vae = vae_tensors(file.tensors); !vae.empty()) add("vae", vae, infer_vae_config(vae, path));

  // The refiner has OpenCLIP's encoder alone, so there it comes first.
  const TensorMap alone = tensors_under(file.tensors, "conditioner.embedders.0.model.");
  const bool refiner = !alone.empty();
  const TensorMap second =
      open_clip_tensors(refiner ? alone : tensors_under(file.tensors, "conditioner.embedders.1.model."));
  add("text_encoder_2", second, infer_text_encoder_config(second, /*second=*/true, path));
  TensorMap first;
  for (const auto& [name, tensor] : tensors_under(file.tensors, "conditioner.embedders.0.transformer.")) {
    first.emplace(canonical_name("text_encoder", name), tensor);
  }
  if (!first.empty()) add("text_encoder", first, infer_text_encoder_config(first, /*second=*/false, path));

  model.configs["scheduler"] = scheduler_config(file);
  model.configs["model_index"] = index_config(refiner);
  return model;
}

}  // namespace tandem
