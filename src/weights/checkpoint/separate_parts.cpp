#include "weights/checkpoint/separate_parts.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "weights/catalog/catalog.h"
#include "weights/catalog/model_files.h"

namespace tandem {
namespace fs = std::filesystem;
namespace {

/// A token of the denoiser is 2x2 latents.
constexpr int64_t kPatch = 4;
/// klein joins this many of its encoder's hidden states.
constexpr int64_t kJoinedStates = 3;

/// Which file to get, from the hub.
std::string_view usual_file(const NeededPart& need) {
  constexpr int64_t kQwen8BWidth = 4096;
  if (need.encoder == EncoderKind::Clip) return "clip_l.safetensors from comfyanonymous/flux_text_encoders";
  if (need.encoder == EncoderKind::T5) return "t5xxl_fp16.safetensors from comfyanonymous/flux_text_encoders";
  if (need.encoder && need.width == kQwen8BWidth) return "qwen_3_8b.safetensors from Comfy-Org/flux2-klein-9B";
  if (need.encoder) return "qwen_3_4b.safetensors from Comfy-Org/z_image_turbo";
  return need.has_batch_norm ? "flux2-vae.safetensors from Comfy-Org/flux2-dev"
                             : "ae.safetensors from Comfy-Org/z_image_turbo";
}

/// The bits for each weight in the file.
int64_t stored_bits(const TensorMap& tensors) {
  double bytes = 0;
  double elements = 1;
  for (const auto& [name, tensor] : tensors) {
    bytes += static_cast<double>(tensor.bytes);
    elements += static_cast<double>(tensor.elements());
  }
  return std::llround(8 * bytes / elements);
}

bool mentions(const fs::path& path, std::initializer_list<std::string_view> pieces) {
  const std::string name = to_lower((path.parent_path().filename() / path.filename()).string());
  return std::ranges::any_of(pieces, [&](std::string_view piece) { return name.find(piece) != std::string::npos; });
}

/// Other models' parts can have the right widths: Long-CLIP, a Qwen3 with tokens for audio, a VAE of 16 channels.
bool looks_usual(const NeededPart& need, const FoundPart& found) {
  constexpr int64_t kClipTokens = 77;
  constexpr int64_t kQwenVocabulary = 151936;
  Config config = found.part.config();
  if (need.encoder == EncoderKind::Clip) return config.integer("max_position_embeddings", kClipTokens) == kClipTokens;
  if (need.encoder == EncoderKind::Qwen3) return config.integer("vocab_size", kQwenVocabulary) == kQwenVocabulary;
  return need.encoder || mentions(found.path, {"/ae.", "flux", "z_image", "z-image", "zimage"});
}

class PartSearch {
 public:
  PartSearch(const std::vector<NeededPart>& needs, const CheckpointOptions& options)
      : needs_(needs),
        options_{.variant = options.variant, .need_weights = options.need_weights},
        best_(needs.size()) {}

  void add_root(const fs::path& root) {
    const Catalog catalog({root});
    if (std::ranges::any_of(needs_, [](const NeededPart& need) { return need.encoder.has_value(); })) {
      for (const CatalogEntry& entry : catalog.list(ModelKind::TextEncoder))
        add_file(ModelKind::TextEncoder, entry.path);
    }
    if (std::ranges::any_of(needs_, [](const NeededPart& need) { return !need.encoder; })) {
      for (const CatalogEntry& entry : catalog.list(ModelKind::Vae)) add_file(ModelKind::Vae, entry.path);
    }
  }

  std::vector<FoundPart> result(const fs::path& model) {
    std::vector<std::string> missing;
    std::vector<FoundPart> parts;
    for (size_t i = 0; i < needs_.size(); ++i) {
      if (std::optional<Candidate>& best = best_[i]) {
        parts.push_back(std::move(best->found));
      } else {
        missing.push_back(formatted("{} (get {} on the hub, and put it in {}/)", needs_[i].description(),
                                    usual_file(needs_[i]), needs_[i].encoder ? "text_encoders" : "vae"));
      }
    }
    if (missing.empty()) return parts;
    throw InputError(
        "{} needs {}. Tandem looks in those folders beside the model's own and under --models-dir; or name a file with "
        "--text-encoder or --vae{}",
        model.string(), join(missing, " and "), passed_over());
  }

 private:
  struct Candidate {
    FoundPart found;
    /// Whether it looks usual, and its bits.
    std::pair<bool, int64_t> rank;
  };

  void add_file(ModelKind kind, const fs::path& path) {
    if (!seen_.insert(path).second) return;
    options_.model = path;
    try {
      if (kind == ModelKind::TextEncoder) {
        for (auto& [encoder, part] : open_text_encoders(options_)) consider(encoder, {path, std::move(part)});
      } else if (!mentions(path, {"sd3", "sd_3", "stable-diffusion-3"})) {  // Its tensors are like FLUX.1's.
        consider(std::nullopt, {path, open_vae(options_)});
      }
    } catch (const Error& error) {
      log::debug("passed over: {}", error.what());
      unreadable_.emplace_back(kind, error.what());
    }
  }

  /// Why files of a kind that is missing could not be read.
  std::string passed_over() const {
    constexpr size_t kMaxShown = 4;
    std::vector<std::string> reasons;
    for (const auto& [kind, reason] : unreadable_) {
      bool is_missing = false;
      for (size_t i = 0; i < needs_.size(); ++i) {
        is_missing |= !best_[i] && needs_[i].encoder.has_value() == (kind == ModelKind::TextEncoder);
      }
      if (is_missing && reasons.size() < kMaxShown) reasons.push_back(reason);
    }
    return reasons.empty() ? "" : ". It passed over what it could not read: " + join(reasons, "; ");
  }

  void consider(std::optional<EncoderKind> encoder, FoundPart found) {
    const auto need = std::ranges::find(needs_, describe_part(encoder, found.part));
    if (need == needs_.end()) return;
    const std::pair rank(looks_usual(*need, found), stored_bits(found.part.tensors));
    std::optional<Candidate>& best = best_[need - needs_.begin()];
    if (!best || rank > best->rank) best = Candidate{std::move(found), rank};
  }

  const std::vector<NeededPart>& needs_;
  CheckpointOptions options_;
  std::vector<std::optional<Candidate>> best_;
  std::set<fs::path> seen_;
  std::vector<std::pair<ModelKind, std::string>> unreadable_;
};

}  // namespace

std::string NeededPart::description() const {
  if (encoder) return formatted("a {} encoder of width {}", name_of(*encoder), width);
  return formatted("a {}VAE with {} latent channels", has_batch_norm ? "FLUX.2 " : "", width);
}

// The fallbacks are diffusers' and transformers' defaults.

std::vector<NeededPart> needed_parts(Architecture architecture, Config transformer) {
  switch (architecture) {
    case Architecture::Flux:
      return {{EncoderKind::Clip, transformer.integer("pooled_projection_dim", 768)},
              {EncoderKind::T5, transformer.integer("joint_attention_dim", 4096)},
              {std::nullopt, transformer.integer("in_channels", 64) / kPatch}};
    case Architecture::Flux2Klein:
      return {{EncoderKind::Qwen3, transformer.integer("joint_attention_dim", 15360) / kJoinedStates},
              {std::nullopt, transformer.integer("in_channels", 128) / kPatch, true}};
    case Architecture::ZImage:
      return {{EncoderKind::Qwen3, transformer.integer("cap_feat_dim", 2560)},
              {std::nullopt, transformer.integer("in_channels", 16)}};
    case Architecture::Sdxl: break;
  }
  return {};
}

NeededPart describe_part(std::optional<EncoderKind> encoder, const Component& part) {
  Config config = part.config();
  if (encoder == EncoderKind::T5) return {encoder, config.integer("d_model", 512)};
  if (encoder) return {encoder, config.integer("hidden_size", encoder == EncoderKind::Clip ? 512 : 4096)};
  const bool is_flux2 = config.text("_class_name", "") == "AutoencoderKLFlux2";
  return {std::nullopt, config.integer("latent_channels", is_flux2 ? 32 : 4), is_flux2};
}

std::vector<FoundPart> find_parts(const std::vector<NeededPart>& needs, const fs::path& model,
                                  const CheckpointOptions& options) {
  if (needs.empty()) return {};
  PartSearch search(needs, options);
  for (const fs::path& root : roots_around(model)) search.add_root(root);
  for (const fs::path& root : options.models_dirs) search.add_root(root);
  std::vector<FoundPart> parts = search.result(model);
  for (size_t i = 0; i < needs.size(); ++i) {
    log::info("{}: its {} is {}", model.filename().string(),
              needs[i].encoder ? formatted("{} encoder", name_of(*needs[i].encoder)) : "VAE", parts[i].path.string());
  }
  return parts;
}

}  // namespace tandem
