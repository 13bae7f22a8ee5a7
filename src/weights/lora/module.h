// The tensors that a LoRA's file has for one module, and how each algorithm makes patches of them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weights/checkpoint/transformer_names.h"
#include "weights/lora/config.h"
#include "weights/lora/patch.h"

namespace tandem {

/// Its arguments must outlive it. Parts that are missing or do not fit are InputErrors.
class LoraModule {
 public:
  using Entry = TensorMap::value_type;

  /// `target` has the model's names: "unet.conv_in".
  LoraModule(ModuleParts target, const TensorMap& model, const LoraConfig& config);

  void add(std::string_view part, const Entry& entry);

  /// By the name of the model's tensor. It uses up the parts that they are made of.
  std::map<std::string, LoraPatch> take_patches();
  std::vector<std::string> unused_keys() const;

 private:
  bool has(const std::string& part) const { return parts_.contains(part); }
  StoredTensor take(const std::string& part);
  LoraFactors take_low_rank(const std::string& up, const std::string& down, const std::string& core);
  LoraFactors take_kronecker_factor(const std::string& whole, const std::string& core);
  std::optional<LoraPatch> take_change();
  double take_gain(const LoraPatch& patch);
  std::optional<LoraMagnitude> take_magnitude(const StoredTensor& weight);
  std::optional<LoraPatch> take_weight_patch();
  std::optional<LoraPatch> take_bias_patch();
  /// The model's ".weight" or ".bias" tensors, as the one tensor that the trainer saw.
  StoredTensor fused(const std::string& member) const;
  void check_fit(const LoraPatch& patch, const std::string& member) const;
  void add_pieces(const LoraPatch& patch, const std::string& member, std::map<std::string, LoraPatch>& patches) const;

  ModuleParts target_;
  /// The first of its modules, for messages and for the config.
  std::string name_;
  const TensorMap& model_;
  const LoraConfig& config_;
  std::map<std::string, const Entry*> parts_;
  std::string path_;
  double gain_ = 1;
};

}  // namespace tandem
