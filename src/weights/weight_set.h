// Every tensor that one request's graph may name, and the LoRAs to merge into them. It holds no tensor's data.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "weights/lora/lora.h"

namespace tandem {

/// How strongly a LoRA acts on the denoiser, and on the text encoders.
struct LoraScales {
  double denoiser = 1;
  double text = 1;
};

/// A patch at the strength that a request gives it. It keeps its LoRA alive.
struct ScaledPatch {
  std::shared_ptr<const LoraPatch> patch;
  double scale = 1;
};

/// Cheap to copy and to add to.
class WeightSet {
 public:
  /// `tensors` are by the graph's names: "unet.conv_in.weight". `origin` names the model in errors, and
  /// `text_encoders` are the components that take a LoRA's scale for text.
  WeightSet(std::shared_ptr<const TensorMap> tensors, std::string origin, std::set<std::string> text_encoders = {})
      : tensors_(std::move(tensors)), origin_(std::move(origin)), text_encoders_(std::move(text_encoders)) {}

  const TensorMap& tensors() const { return *tensors_; }
  const std::string& origin() const { return origin_; }

  /// `lora` must have been matched against these tensors.
  void add(std::shared_ptr<const Lora> lora, LoraScales scales);
  /// What is to be merged into a tensor, in the order of `add`. A scale of 0 leaves its patch out.
  std::vector<ScaledPatch> patches(const std::string& name) const;

 private:
  std::shared_ptr<const TensorMap> tensors_;
  std::string origin_;
  std::set<std::string> text_encoders_;
  std::vector<std::pair<std::shared_ptr<const Lora>, LoraScales>> loras_;
};

}  // namespace tandem
