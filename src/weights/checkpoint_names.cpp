#include "weights/checkpoint_names.h"

#include <array>
#include <utility>

#include "base/format.h"

namespace tandem {
namespace {

/// From when the VAE's attention had a class of its own in diffusers.
constexpr auto kOldAttention = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{".query.", ".to_q."}, {".key.", ".to_k."}, {".value.", ".to_v."}, {".proj_attn.", ".to_out.0."}});

/// transformers 5 may save these without the "text_model." that holds them.
constexpr std::array kTextModelParts = {"embeddings.", "encoder.", "final_layer_norm."};

}  // namespace

std::string canonical_name(std::string_view component, std::string stored) {
  if (component.starts_with("text_encoder")) {
    for (const char* part : kTextModelParts) {
      if (stored.starts_with(part)) stored.insert(0, "text_model.");
    }
  } else if (component == "vae") {
    for (const auto& [old, present] : kOldAttention) {
      if (const size_t place = stored.find(old); place != std::string::npos) stored.replace(place, old.size(), present);
    }
  }
  return formatted("{}.{}", component, stored);
}

}  // namespace tandem
