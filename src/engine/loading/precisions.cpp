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

}  // namespace

std::optional<DType> parse_precision(std::string_view name) {
  if (name.empty()) return std::nullopt;
  for (const DType dtype : {DType::F32, DType::F16, DType::BF16, DType::F8, DType::I8}) {
    if (to_lower(name) == name_of(dtype)) return dtype;
  }
  throw InputError("--precision {}: not supported; use fp16, bf16, fp32, fp8 or int8", quote(name));
}

Precisions choose_precisions(const std::map<std::string, DType>& stored, std::optional<DType> asked,
                             const Hardware& hardware) {
  const bool on_cpu = hardware.first_without(DType::F16) != nullptr;
  if (const DeviceProfile* old = on_cpu || !asked ? nullptr : hardware.first_without(*asked)) {
    throw InputError("--precision {}: device {} ({}) does not have it; use {}, or leave that card out with --devices",
                     name_of(*asked), old->id, old->name, asked == DType::F8 ? "fp16 or int8" : "fp16");
  }
  const bool quantises = asked && is_quantised(*asked);
  const std::optional<DType> wide = quantises ? std::nullopt : asked;
  Precisions chosen = on_cpu ? for_the_cpu(stored, wide) : for_cards(wide.value_or(DType::F16), hardware);
  if (quantises) chosen.quantised = asked;
  return chosen;
}

}  // namespace tandem
