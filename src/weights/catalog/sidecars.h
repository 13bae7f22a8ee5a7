// What A1111, Civitai Helper, Stability Matrix and ComfyUI's LoRA Manager keep beside a model for people to see.
// Nothing here changes a picture. Both functions are thread-safe.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace tandem {

/// NAME.png or NAME.preview.png, or the same in JPEG or WebP, in A1111's order. The file is not opened.
std::optional<std::filesystem::path> thumbnail_beside(const std::filesystem::path& model);

/// From the first sidecar that has any, or else from the model's own metadata. What cannot be read counts as absent.
/// An entry may be a phrase with commas.
std::vector<std::string> trigger_words_of(const std::filesystem::path& model);

}  // namespace tandem
