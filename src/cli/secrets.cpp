#include "cli/secrets.h"

#include <algorithm>
#include <ranges>
#include <string_view>

namespace tandem::cli {
namespace {

constexpr std::string_view kKey = "--api-key";
constexpr std::string_view kQueue = "--queue";

struct SecretOption {
  std::string_view name;
  /// The arguments that it takes up, and its value within the last of them.
  size_t first = 0;
  size_t last = 0;
  char* value = nullptr;
};

std::vector<SecretOption> find_secrets(std::span<char*> argv) {
  std::vector<SecretOption> found;
  for (size_t i = 1; i < argv.size(); ++i) {
    const std::string_view argument = argv[i];
    const std::string_view name = argument.substr(0, argument.find('='));
    if (name != kKey && name != kQueue) continue;
    if (name != argument) {
      found.push_back({name, i, i, argv[i] + name.size() + 1});
    } else if (i + 1 < argv.size()) {
      found.push_back({name, i, i + 1, argv[i + 1]});
      ++i;
    }
  }
  return found;
}

}  // namespace

std::vector<std::string> without_secrets(std::span<char*> argv) {
  std::vector<std::string> kept(argv.begin(), argv.end());
  const std::vector<SecretOption> secrets = find_secrets(argv);
  for (const SecretOption& option : std::views::reverse(secrets)) {
    kept.erase(kept.begin() + option.first, kept.begin() + option.last + 1);
  }
  return kept;
}

void hide_secrets(std::span<char*> argv) {
  for (const SecretOption& option : find_secrets(argv)) {
    const std::string_view value = option.value;
    const size_t end = option.name == kKey ? value.size() : value.rfind('@');
    if (end != std::string_view::npos) std::fill_n(option.value, end, '*');
  }
}

}  // namespace tandem::cli
