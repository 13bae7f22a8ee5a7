// Every tensor that one request's graph may name, and the LoRAs to merge into them. It holds no tensor's data.
#pragma once

#include <memory>
#include <string>

#include "formats/stored_tensor.h"

namespace tandem {

class WeightSet {
 public:
  /// `tensors` are by the graph's names: "unet.conv_in.weight". `origin` names the model in errors.
  WeightSet(std::shared_ptr<const TensorMap> tensors, std::string origin)
      : tensors_(std::move(tensors)), origin_(std::move(origin)) {}

  const TensorMap& tensors() const { return *tensors_; }
  const std::string& origin() const { return origin_; }

 private:
  std::shared_ptr<const TensorMap> tensors_;
  std::string origin_;
};

}  // namespace tandem
