// The YAML files that A1111 and ComfyUI keep among their models. One that does not parse is an InputError.
#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

namespace tandem {

/// Of a checkpoint's config in the layout of Stability's code.
bool declares_v_prediction(const std::filesystem::path& config);

/// The folders that ComfyUI's extra_model_paths.yaml names, each with its key, such as "loras". Paths with a Windows
/// drive become those that WSL2 mounts it under.
std::vector<std::pair<std::string, std::filesystem::path>> read_extra_model_paths(const std::filesystem::path& file);

}  // namespace tandem
