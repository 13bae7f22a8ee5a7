#include "weights/lora.h"

#include <algorithm>
#include <iterator>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "weights/lora_module.h"
#include "weights/lora_names.h"

namespace tandem {
namespace {

std::string examples_of(const std::vector<std::string>& keys) {
  std::vector<std::string> examples;
  for (size_t i = 0; i < std::min<size_t>(keys.size(), 3); ++i) examples.push_back(quote(keys[i]));
  return join(examples);
}

}  // namespace

Lora::Lora(const std::filesystem::path& file, const TensorMap& model) {
  const TensorFile stored = read_tensor_file(file);
  const LoraConfig config(file, stored);
  const LoraTargets targets(model);

  std::map<LoraTargets::Match, LoraModule> modules;
  for (const auto& entry : stored.tensors) {
    const std::string& key = entry.first;
    const std::optional<LoraKey> split = split_lora_key(key);
    if (const auto match = split ? targets.find(split->module) : std::nullopt) {
      modules.try_emplace(*match, match->module, model, config).first->second.add(split->part, entry);
      continue;
    }
    if (const auto algorithm = unsupported_algorithm(key)) {
      throw InputError("{}: it uses {}, going by {}; Tandem merges LoRA, LoCon, LoHa, LoKr and DoRA", file.string(),
                       *algorithm, quote(key));
    }
    if (const auto family = split ? foreign_family(key) : std::nullopt) {
      throw InputError("{}: it is a LoRA for {}, going by {}; use one made for SDXL", file.string(), *family,
                       quote(key));
    }
    unmatched_.push_back(key);
  }

  for (auto& [match, module] : modules) {
    // Of a module that the file has under both namings, diffusers takes its own.
    if (!match.by_ldm_name || !modules.contains({match.module})) {
      if (auto patch = module.take_weight_patch()) patches_.emplace(match.module + ".weight", std::move(*patch));
      if (auto patch = module.take_bias_patch()) patches_.emplace(match.module + ".bias", std::move(*patch));
    }
    std::ranges::move(module.unused_keys(), std::back_inserter(unmatched_));
  }

  if (stored.tensors.empty()) throw InputError("{}: it holds no tensors; it is not a LoRA", file.string());
  if (patches_.empty()) {
    throw InputError("{}: none of its {} keys, such as {}, matches the model; it is not a LoRA, or not one for SDXL",
                     file.string(), unmatched_.size(), examples_of(unmatched_));
  }
  if (!unmatched_.empty()) {
    log::warn("{}: {} of its {} keys match nothing in the model and have no effect, such as {}", file.string(),
              unmatched_.size(), stored.tensors.size(), examples_of(unmatched_));
  }
}

}  // namespace tandem
