#include "weights/weight_set.h"

namespace tandem {

void WeightSet::add(std::shared_ptr<const Lora> lora, LoraScales scales) {
  loras_.emplace_back(std::move(lora), scales);
}

std::vector<ScaledPatch> WeightSet::patches(const std::string& name) const {
  std::vector<ScaledPatch> patches;
  for (const auto& [lora, scales] : loras_) {
    const double scale = text_encoders_.contains(name.substr(0, name.find('.'))) ? scales.text : scales.denoiser;
    const auto found = lora->patches().find(name);
    if (scale != 0 && found != lora->patches().end()) patches.push_back({{lora, &found->second}, scale});
  }
  return patches;
}

}  // namespace tandem
