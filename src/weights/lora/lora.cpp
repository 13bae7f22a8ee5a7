#include "weights/lora/lora.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "weights/checkpoint/names.h"
#include "weights/lora/family.h"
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

constexpr std::string_view kFamilies = "SDXL, FLUX.1, FLUX.2 klein or Z-Image";

void refuse_other_algorithms(const std::string& key, const std::filesystem::path& file) {
  if (const auto algorithm = unsupported_algorithm(key)) {
    throw InputError("{}: it uses {}, going by {}; Tandem merges LoRA, LoCon, LoHa, LoKr and DoRA", file.string(),
                     *algorithm, quote(key));
  }
}

[[noreturn]] void refuse_family(const LoraFamily& family, std::string_view wanted, const std::filesystem::path& file) {
  throw InputError("{}: it is a LoRA for {}, going by {}; use one made for {}", file.string(), family.name,
                   quote(family.key), wanted);
}

void refuse_embedding_tables(Architecture architecture, const TensorMap& stored, const std::filesystem::path& file) {
  for (const auto& [key, tensor] : stored) {
    if (!is_of_an_embedding_table(architecture, key)) continue;
    throw InputError("{}: {} changes an embedding table of {}, which Tandem does not merge; save the LoRA without it",
                     file.string(), quote(key), architecture == Architecture::Flux ? "T5" : "Qwen3");
  }
}

/// LoRAs for FLUX.1-dev are also used with schnell, which does not embed its guidance.
bool embeds_guidance(const std::string& key) {
  return key.find("guidance_in") != std::string::npos || key.find("guidance_embedder") != std::string::npos;
}

}  // namespace

void check_lora(const TensorFile& stored, const std::filesystem::path& file) {
  std::set<bool> changes_text;  // For each of a LoRA's keys.
  for (const auto& [key, tensor] : stored.tensors) {
    refuse_other_algorithms(key, file);
    if (!split_lora_key(key)) continue;
    changes_text.insert(std::ranges::any_of(std::array{Architecture::Sdxl, Architecture::Flux}, [&](Architecture each) {
      return component_of_lora_module(each, key).starts_with("text_encoder");
    }));
  }
  const std::optional<LoraFamily> family = lora_family(stored.tensors);
  if (family && family->fits.empty()) refuse_family(*family, kFamilies, file);
  if (family || changes_text == std::set{true}) return;
  throw InputError("{}: it is not a LoRA, or not one for {}", file.string(), kFamilies);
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

void Lora::add_patches(std::map<std::string, LoraPatch> patches, const std::filesystem::path& file) {
  patches_.merge(patches);
  if (patches.empty()) return;
  throw InputError("{}: it changes {} both alone and in a fused matrix; save each adapter to a file of its own",
                   file.string(), patches.begin()->first);
}

Lora::Lora(const std::filesystem::path& file, const TensorMap& model) {
  const TensorFile stored = read_tensor_file(file);
  const LoraConfig config(file, stored);
  const LoraTargets targets(model);
  const Architecture architecture = targets.architecture();
  const std::string_view denoiser = denoiser_of(architecture);
  refuse_embedding_tables(architecture, stored.tensors, file);

  std::map<LoraTargets::Match, LoraModule> modules;
  std::vector<std::string> unmatched_in_denoiser;
  TensorMap foreign;
  for (const auto& entry : stored.tensors) {
    const std::string& key = entry.first;
    if (key.starts_with(kBundlePrefix)) continue;
    const std::optional<LoraKey> split = split_lora_key(key);
    if (const auto match = split ? targets.find(split->module) : std::nullopt) {
      modules.try_emplace(*match, match->target, model, config).first->second.add(split->part, entry);
      continue;
    }
    refuse_other_algorithms(key, file);
    foreign.insert(entry);
    unmatched_.push_back(key);
    if (component_of_lora_module(architecture, key) == denoiser && !embeds_guidance(key)) {
      unmatched_in_denoiser.push_back(key);
    }
  }
  // FLUX.1 and klein share names, so there the keys that match count too.
  if (const auto family = lora_family(architecture == Architecture::Sdxl ? foreign : stored.tensors)) {
    if (!family->fits.contains(architecture)) refuse_family(*family, name_of(architecture), file);
  }
  read_embeddings(tensors_under(stored.tensors, kBundlePrefix), file);

  for (auto& [match, module] : modules) {
    // Of a module that the file has under both namings, diffusers takes its own.
    const auto has_own_name = [&](const std::string& name) { return modules.contains({{{name}}}); };
    const bool is_duplicate = match.by_original_name && std::ranges::all_of(match.target.modules, has_own_name);
    if (!is_duplicate) add_patches(module.take_patches(), file);
    for (const std::string& key : module.unused_keys()) {
      unmatched_.push_back(key);
      const bool is_a_weight = stored.tensors.at(key).elements() > 1;
      if (is_a_weight && !is_duplicate && match.target.modules[0].starts_with(denoiser)) {
        unmatched_in_denoiser.push_back(key);
      }
    }
  }

  if (stored.tensors.empty()) throw InputError("{}: it holds no tensors; it is not a LoRA", file.string());
  if (patches_.empty()) {
    throw InputError("{}: none of its {} keys, such as {}, matches the model; it is not a LoRA, or not one for {}",
                     file.string(), unmatched_.size(), examples_of(unmatched_), name_of(architecture));
  }
  if (!unmatched_in_denoiser.empty()) {
    throw InputError("{}: {} of its keys for the {}, such as {}, match nothing in the model; it was made for another",
                     file.string(), unmatched_in_denoiser.size(),
                     architecture == Architecture::Sdxl ? "UNet" : denoiser, examples_of(unmatched_in_denoiser));
  }
  if (!unmatched_.empty()) {
    warning_ = formatted("{}: {} of its {} keys match nothing in the model and have no effect, such as {}",
                         file.string(), unmatched_.size(), stored.tensors.size(), examples_of(unmatched_));
  }
}

}  // namespace tandem
