#include "engine/loading/model.h"

#include <algorithm>

#include "base/error.h"
#include "weights/checkpoint/file_contents.h"
#include "weights/recipe.h"

namespace tandem {
namespace {

constexpr std::array kPadding = {"<|endoftext|>", "!"};

std::shared_ptr<const Tokenizer> read_tokenizer(const Checkpoint& checkpoint, size_t index, const ClipConfig& encoder) {
  const std::string folder = kTokenizers.at(index);
  const auto file = [&](const char* name) { return checkpoint.text(folder + "/" + name); };
  const std::string path = checkpoint.folder() / folder;
  auto tokenizer =
      std::make_shared<Tokenizer>(TokenizerFiles{path, file("vocab.json"), file("merges.txt"),
                                                 file("tokenizer_config.json"), file("special_tokens_map.json")},
                                  kPadding.at(index));
  if (tokenizer->size() > encoder.vocabulary) {
    throw InputError("{}: the tokenizer has {} tokens, but its text encoder's vocab_size is {}", path,
                     tokenizer->size(), encoder.vocabulary);
  }
  return tokenizer;
}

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
      source += formatted("{} types", types);
    }
    for (size_t i = 0; i < parts.image_encoders.size(); ++i) {
      config.image_encoders.push_back(
          ClipVisionConfig::read(add(numbered("image_encoder", i), *parts.image_encoders[i])));
    }
    for (const auto& [adapter, encoder] : parts.image_prompts) {
      config.add_image_prompt(adapter->config(), encoder);
      source += formatted("{} through {}", adapter->config_json, encoder ? std::to_string(*encoder) : "a face");
    }
  }

  Config read(const Checkpoint& checkpoint, std::string_view component) {
    source.append(component).append(checkpoint.config_text(component));
    return checkpoint.config(component);
  }

  DenoiserConfig read_denoiser(const Checkpoint& checkpoint, const std::string& scheduler = "") {
    source += scheduler;
    return DenoiserConfig::read([&](std::string_view component) {
      if (component == "scheduler" && !scheduler.empty()) return std::optional(Config(scheduler, "scheduler"));
      return checkpoint.has(component) ? std::optional(read(checkpoint, component)) : std::nullopt;
    });
  }

  Config add(const std::string& component, const Component& network) {
    add_prefixed(tensors, component, network);
    source += component + network.config_json;
    return network.config();
  }

  void add_refiner(const Checkpoint& refiner) {
    config.set_refiner(read_denoiser(refiner), refiner.folder().string());
    for (const auto& [name, tensor] : refiner.tensors()) {
      if (!name.starts_with("vae.")) tensors.emplace(std::string(kRefinerPrefix) + name, tensor);
    }
  }

  PipelineConfig config;
  TensorMap tensors;
  std::string source;
};

}  // namespace

Model::Model(const ModelParts& parts, const SpecFor& spec_for, bool check_weights) : name_(parts.checkpoint->name()) {
  Assembler all(parts);
  // An IP-Adapter's projections sit inside the UNet. They take its precision, and must not widen it.
  TensorMap deciding = all.tensors;
  for (size_t i = 0; i < parts.image_prompts.size(); ++i) {
    add_ip_adapter(all.tensors, static_cast<int>(i), *parts.image_prompts[i].first);
  }
  deciding.insert(all.tensors.lower_bound("image_proj."), all.tensors.lower_bound("image_proj/"));
  spec_ = spec_for(std::move(all.config), std::move(all.source), deciding);
  const bool has_encoder = all.tensors.contains("vae.encoder.conv_in.weight");
  weights_.emplace(std::make_shared<TensorMap>(std::move(all.tensors)), parts.checkpoint->folder());

  for (size_t i = 0; i < tokenizers_.size(); ++i) {
    const bool refines = i >= kTextEncoders.size();
    if (refines && !parts.refiner) break;
    const size_t which = i % kTextEncoders.size();
    if (const auto& encoder = spec_->config().denoiser(refines).text[which]) {
      tokenizers_[i] = read_tokenizer(refines ? *parts.refiner : *parts.checkpoint, which, *encoder);
    }
  }
  if (!check_weights) return;
  for (const Tensor& tensor : spec_->smallest_graph(has_encoder).tensors) {
    if (tensor.role == TensorKind::Weight) Recipe::check(*weights_, tensor);
  }
}

std::vector<std::string> Model::names() const {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : weights_->tensors()) names.push_back(name);
  const Graph& graph = spec_->smallest_graph(/*from_image=*/true);
  for (const Module& module : *graph.modules) names.push_back(module.path);
  for (const Tensor& tensor : graph.tensors) {
    if (tensor.role == TensorKind::Weight) names.push_back(tensor.source->names.front());
  }
  return names;
}

std::vector<std::string> Model::absent_components() const {
  const PipelineConfig& config = spec_->config();
  std::vector<std::string> absent;
  for (size_t i = config.controls.size(); i <= kMaxControls; ++i) absent.push_back(numbered("controlnet", i));
  for (size_t i = config.image_encoders.size(); i < kMaxImagePrompts; ++i)
    absent.push_back(numbered("image_encoder", i));
  if (config.image_prompts.empty()) absent.emplace_back("image_proj");
  for (const std::string_view part : {std::string_view("unet"), kTextEncoders[0], kTextEncoders[1]}) {
    if (!config.refiner) absent.push_back(std::string(kRefinerPrefix).append(part));
  }
  return absent;
}

}  // namespace tandem
