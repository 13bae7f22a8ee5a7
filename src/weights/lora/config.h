// A LoRA's alphas where PEFT keeps them: in diffusers' metadata, or in a file beside the weights.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "formats/tensor/tensor_file.h"

namespace tandem {

class LoraConfig {
 public:
  /// Empty for a file that has none. One that cannot be understood is an InputError.
  LoraConfig(const std::filesystem::path& path, const TensorFile& file);
  ~LoraConfig();

  /// What multiplies the change to `module`, such as "unet.conv_in". It is 1 where the config is silent.
  double gain(const std::string& module, int64_t rank) const;

 private:
  struct Section;

  std::string source_;
  std::vector<Section> sections_;
};

}  // namespace tandem
