#include "engine/loading/model.h"

#include "weights/recipe.h"

namespace tandem {

void Model::check_weights() const {
  const auto graph = spec->smallest_graph(weights.tensors().contains("vae.encoder.conv_in.weight"));
  for (const Tensor& tensor : graph->tensors) {
    if (tensor.kind == TensorKind::Weight) Recipe::check(weights, tensor);
  }
  if (spec->upscaler()) return;
  for (const auto& [tensor_name, shape] : spec->family().host_tensors()) {
    Recipe::check(weights, {.source = std::make_shared<WeightSource>(std::vector{tensor_name}, shape)});
  }
}

std::vector<std::string> Model::names() const {
  std::vector<std::string> all;
  for (const auto& [tensor_name, tensor] : weights.tensors()) all.push_back(tensor_name);
  const auto graph = spec->smallest_graph(/*from_image=*/true);
  for (const Module& module : *graph->modules) all.push_back(module.path);
  for (const Tensor& tensor : graph->tensors) {
    if (tensor.kind == TensorKind::Weight) std::ranges::copy(tensor.source->names, std::back_inserter(all));
  }
  return all;
}

}  // namespace tandem
