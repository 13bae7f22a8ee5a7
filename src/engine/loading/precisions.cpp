#include "engine/loading/precisions.h"

#include "base/error.h"
#include "base/quantised.h"
#include "base/text.h"

namespace tandem {
namespace {

/// The CPU computes in fp32 whatever is asked. Holding weights as narrow as the files have them loses nothing.
Precisions for_the_cpu(const std::map<std::string, DType>& stored_types, std::optional<DType> asked) {
  Precisions chosen{.usual = {DType::F32, DType::F16}};
  for (const auto& [component, stored] : stored_types) {
    const bool narrows = stored == DType::F32 && component != kAutoencoder;
    chosen.own[component] = {DType::F32, narrows ? asked.value_or(stored) : stored};
  }
  chosen.vae_last_layer = chosen.of(kAutoencoder, ComponentRole::Autoencoder);
  return chosen;
}

/// The autoencoder is in fp16 whatever the rest is in, since bf16 has no more bits than the picture itself.
Precisions for_cards(DType dtype, const Hardware& hardware) {
  if (dtype == DType::F32) return {};
  return {.usual = {dtype, dtype},
          .vae_last_layer = {DType::F16, DType::F16},
          .own = {{std::string(kAutoencoder), kScaledFp16}},
          .wide_autoencoder = hardware.first_without(DType::BF16) == nullptr ? DType::BF16 : DType::F32};
}

/// A denoiser that is stored in rotated int8 runs so, but for the layers that its file leaves out.
void keep_rotated_int8(const AssembledModel& model, Precisions& chosen) {
  std::set<std::string> rotated_components;
  std::set<std::string> other_layers;
  for (const auto& [name, tensor] : model.tensors) {
    const std::string component = name.substr(0, name.find('.'));
    if (tensor.shape.size() < 2 || model.family->role_of(component) != ComponentRole::Denoiser) continue;
    if (tensor.is_rotated_int8()) {
      rotated_components.insert(component);
    } else {
      other_layers.insert(name.substr(0, name.rfind('.')));
    }
  }
  for (const std::string& component : rotated_components) {
    chosen.own.try_emplace(component, chosen.usual).first->second.quantised = DType::R8;
  }
  if (!rotated_components.empty()) chosen.unquantised_layers = std::move(other_layers);
}

}  // namespace

std::optional<DType> parse_precision(std::string_view name) {
  if (name.empty()) return std::nullopt;
  for (const DType dtype : {DType::F32, DType::F16, DType::BF16, DType::F8, DType::I8}) {
    if (to_lower(name) == name_of(dtype)) return dtype;
  }
  throw InputError("--precision {}: not supported; use fp16, bf16, fp32, fp8 or int8", quote(name));
}

// Like the autoencoder, it would show the error of anything narrower than fp16.
Precision upscaler_precision(std::optional<DType> asked, const Hardware& hardware) {
  if (asked == DType::F32 || hardware.first_without(DType::F16) != nullptr) return {};
  return {DType::F16, DType::F16};
}

Precisions choose_precisions(const AssembledModel& model, std::optional<DType> asked, const Hardware& hardware) {
  const bool on_cpu = hardware.first_without(DType::F16) != nullptr;
  if (const DeviceProfile* old = on_cpu || !asked ? nullptr : hardware.first_without(*asked)) {
    throw InputError("--precision {}: device {} ({}) does not have it; use {}, or leave that card out with --devices",
                     name_of(*asked), old->id, old->name, asked == DType::F8 ? "fp16 or int8" : "fp16");
  }
  const bool quantises = asked && is_quantised(*asked);
  const std::optional<DType> wide = quantises ? std::nullopt : asked;
  // Only fp16 goes with fp8.
  const bool needs_range = model.family->has_large_activations();
  const bool takes_bf16 = needs_range && asked != DType::F8 && hardware.first_without(DType::BF16) == nullptr;
  Precisions chosen = on_cpu ? for_the_cpu(model.stored_types, wide)
                             : for_cards(wide.value_or(takes_bf16 ? DType::BF16 : DType::F16), hardware);
  if (needs_range && chosen.usual.compute == DType::F16) chosen.usual.scale = kTransformerFp16Scale;
  if (quantises) chosen.quantised = asked;
  if (!asked) keep_rotated_int8(model, chosen);
  return chosen;
}

}  // namespace tandem
