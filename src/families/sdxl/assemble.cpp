// From a checkpoint and a request's adapters to one SDXL model.
#include "base/error.h"
#include "families/sdxl/sdxl.h"
#include "families/tokenizers.h"
#include "weights/checkpoint/file_contents.h"

namespace tandem {
namespace {

/// Puts the parts' configs and tensors together, and keeps all that the configs were read from.
struct Assembler {
  explicit Assembler(const ModelParts& parts) : tensors(parts.checkpoint->tensors()) {
    config.base = read_denoiser(*parts.checkpoint, parts.scheduler_config);
    if (!parts.vae && !parts.checkpoint->has("vae")) {
      throw InputError("{} has no VAE; give one with --vae", parts.checkpoint->folder().string());
    }
    if (!parts.vae) refuse_sd1_vae(tensors, "vae.");
    config.set_vae(parts.vae ? add("vae", *parts.vae) : read(*parts.checkpoint, "vae"));
    if (parts.refiner) add_refiner(*parts.refiner);
    for (size_t i = 0; i < parts.controls.size(); ++i) {
      const TensorMap& own = parts.controls[i]->tensors;
      const auto tasks = own.find("task_embedding");
      const int64_t types = tasks == own.end() || tasks->second.shape.empty() ? 0 : tasks->second.shape.front();
      config.add_control(add(numbered("controlnet", i), *parts.controls[i]), types);
      identity += formatted("{} types", types);
    }
    for (size_t i = 0; i < parts.image_encoders.size(); ++i) {
      config.image_encoders.push_back(
          ClipVisionConfig::read(add(numbered("image_encoder", i), *parts.image_encoders[i])));
    }
    for (const auto& [adapter, encoder] : parts.image_prompts) {
      config.add_image_prompt(adapter->config(), encoder);
      identity += formatted("{} through {}", adapter->config_json, encoder ? std::to_string(*encoder) : "a face");
    }
  }

  Config read(const Checkpoint& checkpoint, std::string_view component) {
    identity.append(component).append(checkpoint.config_text(component));
    return checkpoint.config(component);
  }

  DenoiserConfig read_denoiser(const Checkpoint& checkpoint, const std::string& scheduler = "") {
    identity += scheduler;
    return DenoiserConfig::read([&](std::string_view component) {
      if (component == "scheduler" && !scheduler.empty()) return std::optional(Config(scheduler, "scheduler"));
      return checkpoint.has(component) ? std::optional(read(checkpoint, component)) : std::nullopt;
    });
  }

  Config add(const std::string& component, const Component& part) {
    add_prefixed(tensors, component, part);
    identity += component + part.config_json;
    return part.config();
  }

  void add_refiner(const Checkpoint& refiner) {
    if (refiner.architecture() != Architecture::Sdxl) {
      throw InputError("{} is a {} model, which cannot refine SDXL's latents", refiner.folder().string(),
                       name_of(refiner.architecture()));
    }
    config.set_refiner(read_denoiser(refiner), refiner.folder().string());
    for (const auto& [name, tensor] : refiner.tensors()) {
      if (!name.starts_with("vae.")) tensors.emplace(component_name(name, /*of_refiner=*/true), tensor);
    }
  }

  SdxlConfig config;
  TensorMap tensors;
  std::string identity;
};

}  // namespace

AssembledModel Sdxl::assemble(const ModelParts& parts) {
  Assembler all(parts);
  // An IP-Adapter's projections sit inside the UNet. They take its precision, and must not widen it.
  TensorMap deciding = all.tensors;
  for (size_t i = 0; i < parts.image_prompts.size(); ++i) {
    add_ip_adapter(all.tensors, static_cast<int>(i), *parts.image_prompts[i].first);
  }
  deciding.merge(TensorMap(all.tensors.lower_bound("image_proj."), all.tensors.lower_bound("image_proj/")));

  Tokenizers tokenizers;
  const auto add_tokenizers = [&](const Checkpoint& checkpoint, const DenoiserConfig& denoiser) {
    for (size_t i = 0; i < denoiser.text.size(); ++i) {
      tokenizers.clip.push_back(denoiser.text[i] ? read_clip_tokenizer(checkpoint, i, *denoiser.text[i]) : nullptr);
    }
  };
  add_tokenizers(*parts.checkpoint, all.config.base);
  if (parts.refiner) add_tokenizers(*parts.refiner, all.config.refiner.value());
  return {std::make_shared<const Sdxl>(std::move(all.config)), std::move(all.identity), std::move(all.tensors),
          stored_types(deciding), std::move(tokenizers)};
}

bool Sdxl::draws_alone(const Checkpoint& checkpoint) {
  const DenoiserConfig config = DenoiserConfig::read([&](std::string_view component) {
    return checkpoint.has(component) ? std::optional(checkpoint.config(component)) : std::nullopt;
  });
  return !config.inpaints() && !config.has_aesthetic_score && config.scheduler.sampler;
}

}  // namespace tandem
