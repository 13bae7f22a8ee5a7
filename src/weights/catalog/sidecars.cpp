#include "weights/catalog/sidecars.h"

#include <array>
#include <mutex>
#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "base/config.h"
#include "base/error.h"
#include "base/extensions.h"
#include "base/lru_cache.h"
#include "base/text.h"
#include "base/unicode.h"
#include "formats/file.h"
#include "formats/tensor/tensor_file.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

constexpr int64_t kMaxSidecarBytes = 4 * kMiB;
constexpr size_t kMaxWords = 32;
constexpr size_t kMaxWordBytes = 2000;
constexpr size_t kMaxRememberedModels = 20'000;

struct Sidecar {
  const char* suffix;
  const char* json_pointer;
};

/// A1111's comes first, because its user typed it.
constexpr std::array kSidecars = {Sidecar{".json", "/activation text"}, Sidecar{".civitai.info", "/trainedWords"},
                                  Sidecar{".cm-info.json", "/TrainedWords"},
                                  Sidecar{".metadata.json", "/civitai/trainedWords"}};

bool is_file(const fs::path& path) {
  std::error_code absent;
  return fs::is_regular_file(path, absent);
}

std::string without_extension(const fs::path& model) {
  fs::path path = normal_path(model);
  if (has_tensor_extension(path) && is_file(path)) path.replace_extension();
  return path;
}

void add_word(Words& words, std::string_view word) {
  constexpr std::string_view kPadding = ", \t\r\n";
  const size_t first = word.find_first_not_of(kPadding);
  if (first == std::string_view::npos) return;
  word = word.substr(first, word.find_last_not_of(kPadding) + 1 - first);
  if (words.size() < kMaxWords && word.size() <= kMaxWordBytes && std::ranges::count(words, word) == 0)
    words.emplace_back(word);
}

Words words_in_sidecar(const fs::path& file, const char* json_pointer) {
  Words words;
  if (!is_file(file)) return words;
  try {
    std::string text = read_text(file, kMaxSidecarBytes);
    // As Windows PowerShell writes text.
    if (text.starts_with("\xff\xfe")) text = utf8_from_utf16(std::string_view(text).substr(2), std::endian::little);
    const nlohmann::json json = parse_json(text, file.string());
    const nlohmann::json::json_pointer place(json_pointer);
    if (!json.contains(place)) return words;
    // A lone string iterates as a list of one.
    for (const nlohmann::json& word : json.at(place)) {
      if (word.is_string()) add_word(words, word.get_ref<const std::string&>());
    }
  } catch (const Error&) {
    return {};
  }
  return words;
}

Words read_trigger_words(const fs::path& model, const std::string& stem) {
  for (const auto& [suffix, json_pointer] : kSidecars) {
    if (Words words = words_in_sidecar(stem + suffix, json_pointer); !words.empty()) return words;
  }
  Words words;
  if (!is_file(model)) return words;
  try {
    add_word(words, read_tensor_file(model).metadata["modelspec.trigger_phrase"]);
  } catch (const Error&) {
    return {};
  }
  return words;
}

std::string version_of(const fs::path& file) {
  std::error_code absent;
  return formatted("{} {}\n", fs::last_write_time(file, absent).time_since_epoch().count(),
                   fs::file_size(file, absent));
}

}  // namespace

std::optional<fs::path> thumbnail_beside(const fs::path& model) {
  const std::string stem = without_extension(model);
  for (const char* extension : {"png", "jpg", "jpeg", "webp"}) {
    for (const char* infix : {"", ".preview"}) {
      if (fs::path file = formatted("{}{}.{}", stem, infix, extension); is_file(file)) return file;
    }
  }
  return std::nullopt;
}

Words trigger_words_of(const fs::path& model) {
  static std::mutex mutex;
  static LruCache<std::pair<std::string, std::string>, Words> known(kMaxRememberedModels);
  const std::string stem = without_extension(model);
  std::string version = version_of(model);
  for (const Sidecar& sidecar : kSidecars) version += version_of(stem + sidecar.suffix);
  const std::scoped_lock lock(mutex);
  return known.get({model, version}, [&] { return read_trigger_words(model, stem); });
}

}  // namespace tandem
