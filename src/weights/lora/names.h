// The spellings of a LoRA's keys: kohya's, OneTrainer's, LyCORIS's, ComfyUI's, XLabs', diffusers' old ones and PEFT's.
// It looks at names only.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "formats/tensor/stored_tensor.h"
#include "weights/checkpoint/transformer_names.h"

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

/// The component that the spelling of a module names by its prefix or its block: "unet". Empty for none.
std::string_view component_of_lora_module(Architecture architecture, std::string_view spelling);

/// Whether the key is for a table of T5 or Qwen that is looked up by token or by position.
bool is_of_an_embedding_table(Architecture architecture, std::string_view key);

/// With underscores for dots, and without what some programs wrap a model in. kohya turns dots into underscores, which
/// cannot be undone, so all names are compared in this form.
std::string flat_lora_name(std::string_view name);

/// The modules of a model that a LoRA may change.
class LoraTargets {
 public:
  explicit LoraTargets(const TensorMap& model);

  Architecture architecture() const { return architecture_; }

  struct Match {
    ModuleParts target;  ///< "unet.down_blocks.1.attentions.0.proj_in"
    /// Whether the file has the name of the model's authors, and not diffusers'.
    bool by_original_name = false;

    auto operator<=>(const Match&) const = default;
  };
  std::optional<Match> find(std::string_view spelling) const;

 private:
  std::optional<Match> find_in(std::string_view component, const std::string& flat) const;
  std::optional<std::string> module_named(std::string_view component, std::string_view flat) const;

  Architecture architecture_;
  std::map<std::string, std::string> by_flat_name_;
  int64_t resnets_;
};

}  // namespace tandem
