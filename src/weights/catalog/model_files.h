// The files on this disk that make a model or an adapter what it is. It opens no weights.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace tandem {

/// The name of the model that comes with Tandem.
constexpr std::string_view kMiniature = "miniature";

/// The miniature's folder for its name, and any other name as it is.
std::filesystem::path model_path(const std::string& model);

/// The config that is read with one file of weights, if there is one. Someone may name the weights inside a folder, and
/// any other file has nothing to do with a config that lies beside it.
std::optional<std::filesystem::path> component_config_beside(const std::filesystem::path& file);
std::optional<std::filesystem::path> lora_config_beside(const std::filesystem::path& file);

/// Where NAME.tandem.json would be: beside the file or the folder.
std::filesystem::path defaults_file_of(const std::filesystem::path& model);

/// What A1111 reads beside a checkpoint's file: NAME.yaml, and NAME.vae.safetensors or the like.
std::optional<std::filesystem::path> ldm_config_beside(const std::filesystem::path& file);
std::optional<std::filesystem::path> vae_beside(const std::filesystem::path& file);

/// By their paths within it, where a lone file is "". For a pipeline's folder they are the files that loading that
/// `variant` opens, and for any other its weights and configs. A hub name has none.
std::map<std::string, std::filesystem::path> model_files(const std::string& model, const std::string& variant);

/// A number that changes when any of those files does.
size_t files_version(const std::string& model, const std::string& variant);

}  // namespace tandem
