// The spellings of a LoRA's keys: kohya's, LyCORIS's, diffusers' old ones and PEFT's. It looks at names only.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "formats/tensor/stored_tensor.h"

namespace tandem {

struct LoraKey {
  /// As the file spells it: "lora_unet_input_blocks_4_1_proj_in".
  std::string_view module;
  /// By LyCORIS's name, without ".weight": "lora_up", "hada_w1_a", "alpha". What only PEFT has is
  /// "lora_magnitude_vector" and "lora_up_bias".
  std::string_view part;
};

/// Nothing where the key does not end as a LoRA's does.
std::optional<LoraKey> split_lora_key(std::string_view key);

/// The algorithm that the key belongs to, if it is one that Tandem knows of and does not merge: "OFT".
std::optional<std::string_view> unsupported_algorithm(std::string_view key);

/// For a key that matched nothing, the family of models that has such a module: "Flux".
std::optional<std::string_view> foreign_family(std::string_view key);

/// The component that the spelling of a module names by its prefix or its block: "unet". Empty for none.
std::string_view component_of_lora_module(std::string_view spelling);

/// Transformers of other families have no such blocks, though their LoRAs have the same prefixes.
bool is_in_a_unet_block(std::string_view spelling);

/// The modules of a model that a LoRA may change.
class LoraTargets {
 public:
  explicit LoraTargets(const TensorMap& model);

  struct Match {
    std::string module;  ///< "unet.down_blocks.1.attentions.0.proj_in"
    bool by_ldm_name = false;

    auto operator<=>(const Match&) const = default;
  };
  std::optional<Match> find(std::string_view spelling) const;

 private:
  /// kohya turns dots into underscores, which cannot be undone, so all names are compared in that form.
  std::map<std::string, std::string> by_flat_name_;
  int64_t resnets_;
};

}  // namespace tandem
