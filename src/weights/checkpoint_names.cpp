#include "weights/checkpoint_names.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "base/format.h"
#include "base/text.h"

namespace tandem {
namespace {

/// From when the VAE's attention had a class of its own in diffusers.
constexpr auto kOldAttention = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{".query.", ".to_q."}, {".key.", ".to_k."}, {".value.", ".to_v."}, {".proj_attn.", ".to_out.0."}});

/// transformers 5 may save these without the "text_model." that holds them.
constexpr std::array kTextModelParts = {"embeddings.", "encoder.", "final_layer_norm."};

using Renaming = std::pair<std::string_view, std::string_view>;

constexpr auto kUnetEnds = std::to_array<Renaming>({
    {"time_embed.0", "time_embedding.linear_1"},
    {"time_embed.2", "time_embedding.linear_2"},
    {"label_emb.0.0", "add_embedding.linear_1"},
    {"label_emb.0.2", "add_embedding.linear_2"},
    {"input_blocks.0.0", "conv_in"},
    {"out.0", "conv_norm_out"},
    {"out.2", "conv_out"},
});

constexpr auto kResnetLayers = std::to_array<Renaming>({
    {"in_layers.0", "norm1"},
    {"in_layers.2", "conv1"},
    {"emb_layers.1", "time_emb_proj"},
    {"out_layers.0", "norm2"},
    {"out_layers.3", "conv2"},
    {"skip_connection", "conv_shortcut"},
});

/// What is left of a name as its parts are taken from the front.
class Parts {
 public:
  explicit Parts(std::string_view name, char separator = '.') : rest_(name), separator_(separator) {}

  /// Takes these parts, given with dots, if they come next.
  bool take(std::string_view parts) {
    const auto same = [&](char ours, char theirs) { return theirs == (ours == '.' ? separator_ : ours); };
    if (!std::ranges::equal(parts, rest_.substr(0, parts.size()), same)) return false;
    if (rest_.size() > parts.size() && rest_[parts.size()] != separator_) return false;
    rest_.remove_prefix(std::min(rest_.size(), parts.size() + 1));
    return true;
  }

  std::optional<int64_t> take_index() {
    constexpr size_t kMostDigits = 4;
    const std::string_view digits = rest_.substr(0, rest_.find_first_not_of("0123456789"));
    return !digits.empty() && digits.size() <= kMostDigits && take(digits) ? parse_integer(digits) : std::nullopt;
  }

  /// What is left, under a module that is given with dots.
  std::string under(std::string module) const {
    std::ranges::replace(module, '.', separator_);
    return rest_.empty() ? module : formatted("{}{}{}", module, separator_, rest_);
  }

  /// The same, with the next parts renamed by the first row that fits them.
  std::optional<std::string> under(std::string_view prefix, std::span<const Renaming> table) {
    for (const auto& [theirs, ours] : table) {
      if (take(theirs)) return under(formatted("{}{}", prefix, ours));
    }
    return std::nullopt;
  }

 private:
  std::string_view rest_;
  char separator_;
};

/// LDM numbers the layers of all levels in one run. Each is a resnet, then perhaps attention, then perhaps a resampler.
std::optional<std::string> unet_layer(Parts& parts, const std::string& block, int64_t layer) {
  const auto member = parts.take_index();
  if (!member) return std::nullopt;
  if (parts.take("op")) return parts.under(block + ".downsamplers.0.conv");
  if (parts.take("conv")) return parts.under(block + ".upsamplers.0.conv");
  if (member == 1) return parts.under(formatted("{}.attentions.{}", block, layer));
  return member == 0 ? parts.under(formatted("{}.resnets.{}.", block, layer), kResnetLayers) : std::nullopt;
}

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
  return stored;
}

int64_t resnets_per_level(const TensorMap& model) {
  int64_t count = 0;
  while (model.contains(formatted("unet.down_blocks.0.resnets.{}.conv1.weight", count))) ++count;
  return count > 0 ? count : 2;
}

std::optional<std::string> unet_name_from_ldm(std::string_view name, int64_t resnets, char separator) {
  Parts parts(name, separator);
  if (auto renamed = parts.under("", kUnetEnds)) return renamed;
  if (parts.take("middle_block.0")) return parts.under("mid_block.resnets.0.", kResnetLayers);
  if (parts.take("middle_block.1")) return parts.under("mid_block.attentions.0");
  if (parts.take("middle_block.2")) return parts.under("mid_block.resnets.1.", kResnetLayers);
  const bool down = parts.take("input_blocks");
  if (!down && !parts.take("output_blocks")) return std::nullopt;
  const int64_t layer = parts.take_index().value_or(-1) - (down ? 1 : 0);  // The first input block is conv_in.
  if (layer < 0) return std::nullopt;
  const std::string block = formatted("{}_blocks.{}", down ? "down" : "up", layer / (resnets + 1));
  return unet_layer(parts, block, layer % (resnets + 1));
}

}  // namespace tandem
