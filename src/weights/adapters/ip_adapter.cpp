// IP-Adapters' files, and the place of each of their layers in a UNet.
#include <algorithm>

#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"
#include "weights/adapters/component.h"
#include "weights/checkpoint/file_contents.h"
#include "weights/checkpoint/inferred_config.h"
#include "weights/checkpoint/names.h"

namespace tandem {
namespace {

/// In the order of diffusers' `attn_processors`: down, up, then the middle.
std::vector<std::string> cross_attentions(const TensorMap& model) {
  constexpr std::string_view kKey = ".to_k.weight";
  std::map<std::vector<int64_t>, std::string> ordered;
  for (const auto& [name, tensor] : model) {
    if (!name.starts_with("unet.") || !name.ends_with(".attn2.to_k.weight")) continue;
    std::vector<int64_t> place = {name.starts_with("unet.down") ? 0 : name.starts_with("unet.up") ? 1 : 2};
    for (const std::string_view part : split(name, '.')) {
      if (const auto index = parse_integer(part)) place.push_back(*index);
    }
    ordered[place] = name.substr(0, name.size() - kKey.size());
  }
  std::vector<std::string> modules;
  for (const auto& [place, module] : ordered) modules.push_back(module);
  return modules;
}

[[noreturn]] void refuse_for_another_unet(const Component& adapter, std::string_view sign) {
  throw InputError("{} is an IP-Adapter for another UNet: {}; choose one that was made for this model", adapter.source,
                   sign);
}

}  // namespace

Component open_ip_adapter(const std::filesystem::path& file) {
  TensorMap tensors = read_tensor_file(file).tensors;
  expect_contents(tensors, file, {Contents::IpAdapter});
  std::string config = infer_ip_adapter_config(tensors, file);
  return {file, std::move(config), std::move(tensors)};
}

void add_ip_adapter(TensorMap& into, int slot, const Component& adapter) {
  const std::vector<std::string> modules = cross_attentions(into);
  const TensorMap layers = tensors_under(adapter.tensors, "ip_adapter.");
  if (!modules.empty() && layers.size() != 2 * modules.size()) {
    refuse_for_another_unet(
        adapter, formatted("it has {} cross-attentions, and the model has {}", layers.size() / 2, modules.size()));
  }
  TensorMap added;
  for (size_t i = 0; i < modules.size(); ++i) {
    const std::vector<int64_t>& shape = into.at(modules[i] + ".to_k.weight").shape;
    for (const char* projection : {"to_k_ip", "to_v_ip"}) {
      // Self-attentions are counted too, and have no weights here.
      const std::string name = formatted("{}.{}.weight", 2 * i + 1, projection);
      const auto layer = layers.find(name);
      if (layer == layers.end()) refuse_for_another_unet(adapter, formatted("it has no ip_adapter.{}", name));
      if (layer->second.shape != shape) {
        refuse_for_another_unet(adapter, formatted("its ip_adapter.{} is {}, and the model needs {}", name,
                                                   to_string(layer->second.shape), to_string(shape)));
      }
      added[formatted("{}.processor.{}.{}.weight", modules[i], projection, slot)] = layer->second;
    }
  }
  add_prefixed(into, formatted("image_proj.{}", slot), {.tensors = tensors_under(adapter.tensors, "image_proj.")});
  for (auto& [name, tensor] : added) into[name] = std::move(tensor);
}

}  // namespace tandem
