#include "weights/checkpoint/checkpoint.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/extensions.h"
#include "base/format.h"
#include "weights/catalog/model_files.h"
#include "weights/checkpoint/distillation.h"
#include "weights/checkpoint/files.h"
#include "weights/checkpoint/separate_parts.h"
#include "weights/checkpoint/single_file.h"

namespace tandem {
namespace fs = std::filesystem;
namespace {

/// How many of a component's weights are of each type.
class TypeCounts {
 public:
  void add(const StoredTensor& tensor) {
    const auto count = static_cast<double>(std::max<int64_t>(tensor.elements(), 1));
    (tensor.dtype == DType::F32 ? fp32_ : tensor.dtype == DType::BF16 ? bf16_ : fp16_) += count;
    is_quantised_ |= tensor.is_quantised();
  }

  DType common_type() const {
    // Converters leave the embeddings and the last layer in fp32, which is far less than this.
    constexpr double kMaxFp32Share = 0.05;
    const double fp32_share = fp32_ / (fp32_ + bf16_ + fp16_);
    // Neither fp16 nor bf16 holds all of the other's values, which no longer matters beside quantised ones.
    const bool needs_fp32 = is_quantised_ ? fp32_share > 0.5 : fp32_share > kMaxFp32Share || (fp16_ > 0 && bf16_ > 0);
    if (needs_fp32) return DType::F32;
    return bf16_ > fp16_ ? DType::BF16 : DType::F16;
  }

 private:
  double fp32_ = 0, bf16_ = 0, fp16_ = 0;
  bool is_quantised_ = false;
};

}  // namespace

std::string defaults_for_name(std::string_view name) {
  const std::string last = to_lower(fs::path(name.substr(0, name.find('@'))).filename().string());
  return last == "sdxl-turbo" || last == "sdxl_turbo" ? formatted("{{{}}}", kTurboDefaults) : "{}";
}

class Checkpoint::Loader {
 public:
  explicit Loader(const CheckpointOptions& options) : options_(options) {}

  Checkpoint run() {
    // First, so that a slip in a name does not wait for the model's download, nor is a part downloaded in vain.
    for (const fs::path& path : options_.text_encoders) name_encoders(path);
    if (!options_.vae.empty()) named_[std::nullopt] = {options_.vae, open_vae(options_for(options_.vae))};
    if (names_a_file(options_.model)) {
      open_file(options_.model);
    } else {
      open_folder();
    }
    add_outside_parts();
    return std::move(model_);
  }

 private:
  CheckpointOptions options_for(const fs::path& part) const {
    return {part, options_.variant, options_.need_weights, options_.on_download};
  }

  void name_encoders(const fs::path& path) {
    for (auto& [kind, encoder] : open_text_encoders(options_for(path))) {
      const auto [entry, is_new] = named_.try_emplace(kind, FoundPart{path, std::move(encoder)});
      if (is_new) continue;
      throw InputError("--text-encoder: {} and {} are both {} encoders; give one of them", entry->second.path.string(),
                       path.string(), name_of(kind));
    }
  }

  void open_file(const fs::path& file) {
    if (file.filename() == config_file("model_index")) {
      throw InputError("--model {}: give the folder that holds this file", file.string());
    }
    SingleFile read = read_single_file(file);
    if (read.architecture == Architecture::Sdxl && !options_.text_encoders.empty()) refuse_text_encoders(file);
    model_.architecture_ = read.architecture;
    model_.distilled_ = read.distilled;
    model_.variant_source_ = std::move(read.variant_source);
    model_.name_ = has_tensor_extension(file) ? file.stem() : file.filename();
    model_.folder_ = file;
    model_.defaults_file_ = defaults_file_of(file);
    model_.declared_defaults_ = std::move(read.defaults);
    model_.single_file_ = true;
    for (auto& [component, config] : read.configs) model_.configs_[component] = {std::move(config), file};
    model_.tensors_ = std::move(read.tensors);
  }

  void open_folder() {
    std::set<std::string> replaced;
    for (const auto& [kind, part] : named_) replaced.insert(kind ? component_of(*kind) : "vae");
    const CheckpointFiles found = find_checkpoint_files(options_, replaced);
    model_.hub_ = found.hub;
    model_.name_ = normal_path(found.hub.repository.empty() ? options_.model : found.hub.repository).filename();
    model_.declared_defaults_ = defaults_for_name(model_.name_);
    model_.folder_ = found.folder;
    if (found.hub.repository.empty()) model_.defaults_file_ = defaults_file_of(found.folder);

    const auto add_config = [&](const std::string& component) {
      const fs::path file = found.folder / config_file(component);
      model_.configs_[component] = {read_text(file, kMaxCheckpointText), file};
    };
    add_config("model_index");
    add_config("scheduler");
    model_.architecture_ = architecture_of(model_.config("model_index"));
    for (const Part& part : found.parts) {
      add_config(part.component);
      TensorMap tensors = read_weights(found, part.component, options_.variant);
      for (const EncoderKind kind : encoders_of(model_.architecture_)) {
        if (component_of(kind) == part.component) tensors = text_encoder_tensors(kind, tensors);
      }
      for (auto& [name, tensor] : tensors) {
        model_.tensors_.emplace(formatted("{}.{}", part.component, name), std::move(tensor));
      }
    }
    find_variant_of_folder();
  }

  /// A key that is absent has diffusers' default.
  void find_variant_of_folder() {
    const auto decide = [&](std::optional<bool> distilled, const char* source) {
      model_.distilled_ = distilled;
      model_.variant_source_ = distilled ? source : "";
    };
    if (model_.architecture_ == Architecture::Flux) {
      decide(!model_.config("transformer").flag("guidance_embeds", false), "its transformer's config");
    } else if (model_.architecture_ == Architecture::Flux2Klein) {
      decide(model_.config("model_index").flag("is_distilled", false), "its model_index.json");
    } else if (model_.architecture_ == Architecture::ZImage) {
      const double shift = model_.config("scheduler").number("shift", 1);
      if (shift == kZImageTurboShift || shift == kZImageBaseShift) {
        decide(shift == kZImageTurboShift, "its scheduler's config");
      } else {
        decide(distilled_by_name(Architecture::ZImage, model_.name_), "its name");
      }
    }
  }

  void add(const std::string& component, const FoundPart& found) {
    model_.configs_[component] = {found.part.config_json, found.part.source};
    model_.outside_parts_[component] = found.path;
    add_prefixed(model_.tensors_, component, found.part);
  }

  void add_outside_parts() {
    if (model_.architecture_ == Architecture::Sdxl) {
      if (!options_.vae.empty()) add("vae", named_.at(std::nullopt));
      return;
    }
    if (const auto vae = options_.vae.empty() && model_.single_file_ ? vae_beside(model_.folder_) : std::nullopt) {
      named_[std::nullopt] = {*vae, open_vae(options_for(*vae))};
    }
    std::vector<NeededPart> needs = needed_parts(model_.architecture_, model_.config("transformer"));
    for (const auto& [kind, found] : named_) {
      const NeededPart given = describe_part(kind, found.part);
      const auto need = std::ranges::find(needs, kind, &NeededPart::encoder);
      if (need == needs.end() || *need != given) {
        throw InputError("{} is {}, and {} takes {}; choose another for {}", found.path.string(), given.description(),
                         model_.name_, (need == needs.end() ? needs.front() : *need).description(),
                         kind ? "--text-encoder" : "--vae");
      }
      add(given.component(), found);
    }
    std::erase_if(needs, [&](const NeededPart& need) { return model_.has(need.component()); });
    const std::vector<FoundPart> found = find_parts(needs, model_.folder_, options_);
    for (size_t i = 0; i < needs.size(); ++i) add(needs[i].component(), found[i]);
  }

  const CheckpointOptions& options_;
  /// By the kind of encoder, and the VAE under none.
  std::map<std::optional<EncoderKind>, FoundPart> named_;
  Checkpoint model_;
};

Checkpoint Checkpoint::open(const CheckpointOptions& options) { return Loader(options).run(); }

bool Checkpoint::has_weights() const {
  if (architecture_ == Architecture::Sdxl) return tensors_.contains("unet.conv_in.weight");
  const auto next = tensors_.lower_bound("transformer.");
  return next != tensors_.end() && next->first.starts_with("transformer.");
}

Config Checkpoint::config(std::string_view component) const {
  const std::string text = config_text(component);
  return {text, configs_.find(component)->second.second};
}

std::string Checkpoint::config_text(std::string_view component) const {
  const auto found = configs_.find(component);
  if (found == configs_.end()) throw InputError("{} has no {}", folder_.string(), component);
  return found->second.first;
}

std::optional<std::string> Checkpoint::text(std::string_view relative) const {
  const fs::path file = folder_ / relative;
  if (std::error_code ignored; fs::status(file, ignored).type() == fs::file_type::not_found) return std::nullopt;
  return read_text(file, kMaxCheckpointText);
}

std::map<std::string, DType> stored_types(const TensorMap& tensors) {
  std::map<std::string, TypeCounts> counts;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.shape.size() < 2 || !tensor.dtype || tensor.dtype == DType::I32) continue;
    counts[name.substr(0, name.find('.'))].add(tensor);
  }
  std::map<std::string, DType> types;
  for (const auto& [component, each] : counts) types[component] = each.common_type();
  return types;
}

}  // namespace tandem
