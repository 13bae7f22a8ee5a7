#include "weights/catalog/yaml_files.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <array>

#include "base/bytes.h"
#include "base/error.h"
#include "base/system.h"
#include "base/text.h"
#include "formats/file.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

YAML::Node read_yaml(const fs::path& file) {
  try {
    return YAML::Load(read_text(file, kMiB));
  } catch (const YAML::Exception& error) {
    throw InputError("{}: it is not YAML at line {}: {}", file.string(), error.mark.line + 1, error.msg);
  }
}

/// Empty where the keys lead to no text.
std::string text_at(const YAML::Node& node, std::span<const char* const> keys) {
  if (!node.IsDefined()) return "";
  if (keys.empty()) return node.IsScalar() ? node.Scalar() : "";
  return node.IsMap() ? text_at(node[keys.front()], keys.subspan(1)) : "";
}

fs::path native_path(std::string_view written) {
  std::string path(written);
  std::ranges::replace(path, '\\', '/');
  if (path.size() >= 2 && path[1] == ':') return formatted("/mnt/{}{}", to_lower(path.substr(0, 1)), path.substr(2));
  const std::string first = path.substr(0, path.find('/'));
  std::string variable = first == "~" ? "HOME" : first.starts_with('$') ? first.substr(1) : "";
  std::erase_if(variable, [](char c) { return c == '{' || c == '}'; });
  const std::optional<std::string> value = variable.empty() ? std::nullopt : environment(variable.c_str());
  return value ? *value + path.substr(first.size()) : path;
}

}  // namespace

bool declares_v_prediction(const fs::path& config) {
  const YAML::Node root = read_yaml(config);
  const std::string scaling =
      text_at(root, std::array{"model", "params", "denoiser_config", "params", "scaling_config", "target"});
  return text_at(root, std::array{"model", "params", "parameterization"}) == "v" || scaling.ends_with(".VScaling");
}

std::vector<std::pair<std::string, fs::path>> read_extra_model_paths(const fs::path& file) {
  std::vector<std::pair<std::string, fs::path>> folders;
  const YAML::Node root = read_yaml(file);
  if (!root.IsMap()) return folders;
  for (const auto& section : root) {
    if (!section.second.IsMap()) continue;
    const fs::path base = file.parent_path() / native_path(text_at(section.second, std::array{"base_path"}));
    for (const auto& entry : section.second) {
      const std::string lines = text_at(entry.second, {});
      for (const std::string_view line : split(lines, '\n')) {
        if (!line.empty()) folders.emplace_back(text_at(entry.first, {}), base / native_path(line));
      }
    }
  }
  return folders;
}

}  // namespace tandem
