#include "weights/adapters/component.h"

#include "base/error.h"
#include "weights/catalog/model_files.h"
#include "weights/checkpoint/file_contents.h"
#include "weights/checkpoint/files.h"
#include "weights/checkpoint/inferred_config.h"
#include "weights/checkpoint/names.h"

namespace tandem {
namespace fs = std::filesystem;
namespace {

struct ComponentKind {
  ComponentLayout layout;
  /// From whatever a file holds to diffusers' names. It refuses a file of another kind.
  TensorMap (*translate)(const TensorMap& tensors, const fs::path& file);
  std::string (*infer_config)(const TensorMap& tensors, const std::string& source);
};

Component with_config(const fs::path& file, const ComponentKind& kind) {
  Component loaded{.source = file, .config_json = read_text(file, kMaxCheckpointText)};
  kind.layout.check(loaded.config());
  return loaded;
}

Component open_file(const fs::path& file, const ComponentKind& kind) {
  TensorMap tensors = kind.translate(read_tensor_file(file).tensors, file);
  const std::optional<fs::path> config = component_config_beside(file);
  Component loaded =
      config ? with_config(*config, kind) : Component{.source = file, .config_json = kind.infer_config(tensors, file)};
  loaded.tensors = std::move(tensors);
  return loaded;
}

Component open_network(const CheckpointOptions& options, const ComponentKind& kind) {
  if (names_a_file(options.model)) return open_file(options.model, kind);
  const CheckpointFiles found = find_component_files(options, kind.layout);
  const Part& part = found.parts.front();
  Component loaded = with_config(found.folder / part.folder / "config.json", kind);
  loaded.hub = found.hub;
  if (const TensorMap stored = read_weights(found, part.component, options.variant); !stored.empty()) {
    loaded.tensors = kind.translate(stored, stored.begin()->second.file->path());
  }
  return loaded;
}

void check_vae(Config config) {
  const std::string type = config.text("_class_name", "AutoencoderKL");
  if (type == "AutoencoderKLFlux2") return;
  if (type != "AutoencoderKL") config.refuse("_class_name", "--vae takes an AutoencoderKL or an AutoencoderKLFlux2");
  constexpr double kSd3Scaling = 1.5305;
  if (config.number("scaling_factor", 0) == kSd3Scaling) {
    throw InputError("{} is of a VAE for Stable Diffusion 3, going by its scaling_factor; choose the model's own",
                     config.source());
  }
  constexpr double kSd1Scaling = 0.18215;  // Also diffusers' default, which the oldest configs rely on.
  if (config.number("scaling_factor", kSd1Scaling) == kSd1Scaling) {
    throw InputError("{} is of a VAE for Stable Diffusion 1.x or 2.x, going by its scaling_factor; choose one for SDXL",
                     config.source());
  }
}

TensorMap translate_vae(const TensorMap& tensors, const fs::path& file) {
  expect_contents(tensors, file, {Contents::Vae, Contents::Checkpoint, Contents::Transformer});
  TensorMap vae = vae_tensors(tensors);
  if (vae.empty()) throw InputError("{} is a checkpoint without a VAE; choose another file for --vae", file.string());
  refuse_sd1_vae(vae, "");
  return vae;
}

void check_controlnet(Config config) {
  if (!config.text("_class_name", "ControlNetModel").starts_with("ControlNet")) {
    config.refuse("_class_name", "--controlnet takes a ControlNetModel for SDXL");
  }
  if (config.text("addition_embed_type", "") != "text_time") {
    throw InputError("{} is of a ControlNet for Stable Diffusion 1.x or 2.x; choose one for SDXL", config.source());
  }
}

TensorMap translate_controlnet(const TensorMap& tensors, const fs::path& file) {
  expect_contents(tensors, file, {Contents::ControlNet});
  return controlnet_tensors(tensors);
}

void check_image_encoder(Config config) {
  const std::string type = config.text("model_type", "");
  if (type != "clip_vision_model" && type != "clip") {
    config.refuse("model_type", "an IP-Adapter's image encoder is a clip_vision_model");
  }
}

TensorMap translate_image_encoder(const TensorMap& tensors, const fs::path& file) {
  expect_contents(tensors, file, {Contents::ImageEncoder});
  TensorMap vision = tensors;
  std::erase_if(vision, [](const auto& entry) {
    return !entry.first.starts_with("vision_model.") && !entry.first.starts_with("visual_projection.");
  });
  return vision;
}

}  // namespace

Component open_vae(const CheckpointOptions& options) {
  return open_network(options, {{"vae", "--vae", {"vae", ""}, check_vae}, translate_vae, infer_vae_config});
}

Component open_controlnet(const CheckpointOptions& options) {
  return open_network(options, {{"controlnet", "--controlnet", {"", "controlnet", "ControlNetModel"}, check_controlnet},
                                translate_controlnet,
                                infer_controlnet_config});
}

Component open_image_encoder(const CheckpointOptions& options) {
  Component loaded =
      open_network(options, {{"image_encoder", "the image encoder", {"image_encoder", ""}, check_image_encoder},
                             translate_image_encoder,
                             infer_image_encoder_config});
  loaded.config_json = vision_config_in(loaded.config_json, loaded.source);
  return loaded;
}

void add_prefixed(TensorMap& into, std::string_view component, const Component& source) {
  const std::string prefix = formatted("{}.", component);
  std::erase_if(into, [&](const auto& entry) { return entry.first.starts_with(prefix); });
  for (const auto& [name, tensor] : source.tensors) into.emplace(prefix + name, tensor);
}

}  // namespace tandem
