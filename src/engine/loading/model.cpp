#include "engine/loading/model.h"

#include "weights/recipe.h"

namespace tandem {

void Model::check_weights() const {
  const auto graph = spec->smallest_graph(weights.tensors().contains("vae.encoder.conv_in.weight"));
  for (const Tensor& tensor : graph->tensors) {
    if (tensor.kind == TensorKind::Weight) Recipe::check(weights, tensor);
  }
}

std::vector<std::string> Model::names() const {
  std::vector<std::string> all;
  for (const auto& [tensor_name, tensor] : weights.tensors()) all.push_back(tensor_name);
  const auto graph = spec->smallest_graph(/*from_image=*/true);
  for (const Module& module : *graph->modules) all.push_back(module.path);
  for (const Tensor& tensor : graph->tensors) {
    if (tensor.kind == TensorKind::Weight) all.push_back(tensor.source->names.front());
  }
  return all;
}

}  // namespace tandem
