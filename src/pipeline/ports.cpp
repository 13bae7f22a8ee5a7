#include "pipeline/ports.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"

namespace tandem {
namespace {

constexpr auto kNames = std::to_array<std::string_view>(
    {"tokens",         "token_factors", "token_vectors",   "ends",          "pass_weights",  "emphasis_floors",
     "time_ids",       "patches",       "face_embedding",  "prompted_pass", "image_scale",   "pixels",
     "pixel_noise",    "mask",          "control_picture", "control_type",  "control_flags", "corners",
     "corner_weights", "first_noise",   "first_mix",       "coefficients",  "turn_noise",    "latent_statistics",
     "preview",        "image"});
static_assert(kNames.size() == static_cast<size_t>(Port::Kind::Image) + 1);

}  // namespace

std::string Port::name() const { return formatted("{}.{}", kNames.at(static_cast<size_t>(kind)), index); }

Port Port::named(std::string_view name) {
  const auto parts = split(name, '.');
  const auto found = std::ranges::find(kNames, parts.front());
  const auto index = parse_integer(parts.back());
  if (found == kNames.end() || !index) throw Error("the pipeline has no port {}", quote(name));
  return {static_cast<Kind>(found - kNames.begin()), static_cast<size_t>(*index)};
}

}  // namespace tandem
