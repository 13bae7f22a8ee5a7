// The files on this disk that make a model or an adapter what it is. It opens no weights.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

namespace tandem {

/// The name of the model that comes with Tandem.
constexpr std::string_view kMiniature = "miniature";

/// The miniature's folder for its name, and any other name as it is.
std::filesystem::path model_path(const std::string& model);

/// By their paths within it, where a lone file is "". For a pipeline's folder they are the files that loading that
/// `variant` opens, and for any other its weights and configs. A hub name has none.
std::map<std::string, std::filesystem::path> model_files(const std::string& model, const std::string& variant);

}  // namespace tandem
