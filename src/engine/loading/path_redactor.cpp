#include "engine/loading/path_redactor.h"

#include <algorithm>

#include "base/system.h"
#include "hub/settings.h"
#include "request/prompt.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

/// Paths, each with what stands for it.
using Replacements = std::vector<std::pair<std::string, std::string>>;

void add_folder(Replacements& replacements, const fs::path& folder) {
  const fs::path normal = normal_path(folder);
  if (!normal.has_filename()) return;
  replacements.emplace_back(normal / "", "");
  replacements.emplace_back(normal, normal.filename());
}

Replacements replacements_for(const EngineOptions& options, const std::vector<fs::path>& others) {
  Replacements replacements;
  for (const auto& [key, path] : options.aliases.value_or(Aliases())) {
    if (!fs::path(path).is_absolute()) continue;
    replacements.emplace_back(path, key.second);
    add_folder(replacements, fs::path(path).parent_path());
  }
  for (const fs::path& folder : others) add_folder(replacements, folder);
  for (const std::string& root : options.models_dirs) add_folder(replacements, root);
  add_folder(replacements, install_folder());
  if (const auto home = environment("HOME")) add_folder(replacements, *home);
  try {
    add_folder(replacements, user_cache_folder());
    for (const std::string& root : options.models_dirs) {
      add_folder(replacements, normal_path(root).parent_path());
      for (const ModelFolder& folder : find_model_folders(root)) add_folder(replacements, folder.path);
    }
    add_folder(replacements, HubSettings::from_environment().cache);
  } catch (const Error&) {
    return replacements;  // Most likely the very error that is being reported.
  }
  return replacements;
}

}  // namespace

std::string PathRedactor::operator()(std::string message) const {
  if (message.find('/') == std::string::npos) return message;
  Replacements replacements = replacements_for(options_, others_);
  std::ranges::stable_sort(replacements, std::greater(), [](const auto& each) { return each.first.size(); });
  for (const auto& [path, name] : replacements) {
    for (size_t at = 0; (at = message.find(path, at)) != std::string::npos;) {
      const bool is_whole = (at == 0 || !is_word_byte(message[at - 1])) &&
                            (path.ends_with('/') || !is_word_byte(message[at + path.size()]));
      if (is_whole) message.replace(at, path.size(), name);
      at += is_whole ? name.size() : 1;
    }
  }
  return message;
}

}  // namespace tandem
