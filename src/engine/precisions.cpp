#include "engine/precisions.h"

#include "base/error.h"
#include "base/text.h"

namespace tandem {
namespace {

/// The CPU computes in fp32 whatever is asked. Holding weights as narrow as the files have them loses nothing.
Precisions for_the_cpu(const TensorMap& tensors, std::optional<DType> asked) {
  Precisions chosen{.usual = {DType::F32, DType::F16}};
  for (const auto& [component, stored] : stored_types(tensors)) {
    const bool narrows = stored == DType::F32 && component != "vae";
    chosen.own[component] = {DType::F32, narrows ? asked.value_or(stored) : stored};
  }
  chosen.vae_last_layer = chosen.of("vae");
  return chosen;
}

}  // namespace

std::optional<DType> parse_precision(std::string_view name) {
  if (name.empty()) return std::nullopt;
  for (const DType dtype : {DType::F32, DType::F16, DType::BF16}) {
    if (to_lower(name) == name_of(dtype)) return dtype;
  }
  throw InputError("--precision {}: not supported; use fp16, bf16 or fp32", quote(name));
}

Precisions choose_precisions(const TensorMap& tensors, std::optional<DType> asked, const Hardware& hardware) {
  if (hardware.first_without(DType::F16) != nullptr) return for_the_cpu(tensors, asked);
  const DType dtype = asked.value_or(DType::F16);
  if (const DeviceProfile* old = hardware.first_without(dtype)) {
    throw InputError("--precision {}: device {} ({}) does not have it; use fp16, or leave that card out with --devices",
                     name_of(dtype), old->id, old->name);
  }
  // The VAE's activations pass fp16's 65,504.
  const auto in = [](DType type) { return Precision{type, type}; };
  const bool has_bf16 = dtype != DType::F32 && hardware.first_without(DType::BF16) == nullptr;
  return {in(dtype), in(has_bf16 ? DType::F16 : DType::F32), {{"vae", in(has_bf16 ? DType::BF16 : DType::F32)}}};
}

}  // namespace tandem
