#include "weights/lora/lora.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "weights/checkpoint/names.h"
#include "weights/lora/module.h"
#include "weights/lora/names.h"

namespace tandem {
namespace {

/// "bundle_emb.WORD.clip_l"
constexpr std::string_view kBundlePrefix = "bundle_emb.";

std::string examples_of(const std::vector<std::string>& keys) {
  std::vector<std::string> examples;
  for (size_t i = 0; i < std::min<size_t>(keys.size(), 3); ++i) examples.push_back(quote(keys[i]));
  return join(examples);
}

void refuse_foreign_key(const std::string& key, const std::filesystem::path& file) {
  if (const auto algorithm = unsupported_algorithm(key)) {
    throw InputError("{}: it uses {}, going by {}; Tandem merges LoRA, LoCon, LoHa, LoKr and DoRA", file.string(),
                     *algorithm, quote(key));
  }
  if (const auto family = split_lora_key(key) ? foreign_family(key) : std::nullopt) {
    throw InputError("{}: it is a LoRA for {}, going by {}; use one made for SDXL", file.string(), *family, quote(key));
  }
}

}  // namespace

void check_lora(const TensorFile& stored, const std::filesystem::path& file) {
  std::set<bool> fits;  // Whether each of the denoiser's keys is in one of a UNet's blocks.
  bool changes_text = false;
  for (const auto& [key, tensor] : stored.tensors) {
    refuse_foreign_key(key, file);
    const std::optional<LoraKey> split = split_lora_key(key);
    if (!split) continue;
    if (component_of_lora_module(split->module).starts_with("text_encoder")) {
      changes_text = true;
    } else {
      fits.insert(is_in_a_unet_block(split->module));
    }
  }
  if (fits.contains(true) || (fits.empty() && changes_text)) return;
  throw InputError("{}: it is not a LoRA, or not one for SDXL", file.string());
}

std::string lora_alias(const TensorFile& stored) {
  const auto found = stored.metadata.find("ss_output_name");
  return found == stored.metadata.end() || found->second == "None" ? "" : found->second;
}

void Lora::read_embeddings(const TensorMap& bundled, const std::filesystem::path& file) {
  std::map<std::string, TensorMap> by_word;
  for (const auto& [name, tensor] : bundled) {
    const size_t dot = name.rfind('.');
    by_word[name.substr(0, dot)].emplace(name.substr(dot + 1), tensor);
  }
  for (const auto& [word, tensors] : by_word) {
    try {
      embeddings_.emplace(word, read_embedding(tensors, file));
    } catch (const InputError&) {
      for (const auto& [part, tensor] : tensors) unmatched_.push_back(formatted("{}{}.{}", kBundlePrefix, word, part));
    }
  }
}

Lora::Lora(const std::filesystem::path& file, const TensorMap& model) {
  const TensorFile stored = read_tensor_file(file);
  const LoraConfig config(file, stored);
  const LoraTargets targets(model);

  std::map<LoraTargets::Match, LoraModule> modules;
  std::vector<std::string> unmatched_in_unet;
  for (const auto& entry : stored.tensors) {
    const std::string& key = entry.first;
    if (key.starts_with(kBundlePrefix)) continue;
    const std::optional<LoraKey> split = split_lora_key(key);
    if (const auto match = split ? targets.find(split->module) : std::nullopt) {
      modules.try_emplace(*match, match->module, model, config).first->second.add(split->part, entry);
      continue;
    }
    refuse_foreign_key(key, file);
    unmatched_.push_back(key);
    if (component_of_lora_module(key) == "unet") unmatched_in_unet.push_back(key);
  }
  read_embeddings(tensors_under(stored.tensors, kBundlePrefix), file);

  for (auto& [match, module] : modules) {
    // Of a module that the file has under both namings, diffusers takes its own.
    const bool is_duplicate = match.by_ldm_name && modules.contains({match.module});
    if (!is_duplicate) {
      if (auto patch = module.take_weight_patch()) patches_.emplace(match.module + ".weight", std::move(*patch));
      if (auto patch = module.take_bias_patch()) patches_.emplace(match.module + ".bias", std::move(*patch));
    }
    for (const std::string& key : module.unused_keys()) {
      unmatched_.push_back(key);
      const bool is_a_weight = stored.tensors.at(key).elements() > 1;
      if (is_a_weight && !is_duplicate && match.module.starts_with("unet.")) unmatched_in_unet.push_back(key);
    }
  }

  if (stored.tensors.empty()) throw InputError("{}: it holds no tensors; it is not a LoRA", file.string());
  if (patches_.empty()) {
    throw InputError("{}: none of its {} keys, such as {}, matches the model; it is not a LoRA, or not one for SDXL",
                     file.string(), unmatched_.size(), examples_of(unmatched_));
  }
  if (!unmatched_in_unet.empty()) {
    throw InputError("{}: {} of its keys for the UNet, such as {}, match nothing in the model; it was made for another",
                     file.string(), unmatched_in_unet.size(), examples_of(unmatched_in_unet));
  }
  if (!unmatched_.empty()) {
    warning_ = formatted("{}: {} of its {} keys match nothing in the model and have no effect, such as {}",
                         file.string(), unmatched_.size(), stored.tensors.size(), examples_of(unmatched_));
  }
}

}  // namespace tandem
