#include "plan/known_cards.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/format.h"
#include "base/text.h"

namespace tandem {
namespace {

constexpr int64_t kMaxCards = 64;

struct KnownCard {
  std::string_view name;
  int gib;
  int sms;
  double teraflops;  // What dense fp16 products with fp32 sums can be expected to sustain.
  double memory_gbs;
  double link_gbs;
  int capability = kAmpere;  // The oldest that has all of its types.
};

constexpr std::array<KnownCard, 25> kCards = {{
    {"RTX 3060", 12, 28, 23, 360, 25},
    {"RTX 2060", 6, 30, 22, 336, 12, kTuring},
    {"RTX 2070", 8, 36, 26, 448, 12, kTuring},
    {"RTX 2080", 8, 46, 35, 448, 12, kTuring},
    {"RTX 2080 Ti", 11, 68, 47, 616, 12, kTuring},
    {"T4", 15, 40, 25, 320, 12, kTuring},
    {"RTX 3050", 8, 20, 16, 224, 12},
    {"RTX 3060 Ti", 8, 38, 29, 448, 25},
    {"RTX 3070", 8, 46, 36, 448, 25},
    {"RTX 3080", 10, 68, 53, 760, 25},
    {"RTX 3090", 24, 82, 63, 936, 25},
    {"RTX 4060", 8, 24, 27, 272, 12, kAda},
    {"RTX 4060 Ti", 8, 34, 39, 288, 12, kAda},
    {"RTX 4070", 12, 46, 52, 504, 25, kAda},
    {"RTX 4070 Ti", 12, 60, 71, 504, 25, kAda},
    {"RTX 4080", 16, 76, 87, 717, 25, kAda},
    {"RTX 4090", 24, 128, 147, 1008, 25, kAda},
    {"RTX 5060 Ti", 16, 36, 42, 448, 25, kAda},
    {"RTX 5070", 12, 48, 55, 672, 45, kAda},
    {"RTX 5080", 16, 84, 100, 960, 45, kAda},
    {"RTX 5090", 32, 170, 186, 1792, 45, kAda},
    {"L4", 22, 58, 60, 300, 25, kAda},
    {"A10", 22, 72, 75, 600, 25},
    {"A100", 40, 108, 220, 1555, 25},
    {"H100", 79, 132, 620, 3350, 45, kAda},
}};

/// "NVIDIA GeForce RTX 3060 Ti" and "3060ti" are the same card.
std::string normalized(std::string_view name) {
  std::string key = to_lower(name);
  std::erase_if(key, [](char c) { return c == ' ' || c == '-' || c == '_'; });
  for (const std::string_view prefix : {"nvidia", "geforce", "tesla", "rtx"}) {
    if (key.starts_with(prefix)) key.erase(0, prefix.size());
  }
  return key;
}

DeviceProfile profile_of(const KnownCard& card) {
  const double flops = card.teraflops * 1e12;
  const bool turing = card.capability == kTuring;
  return {.name = std::string(card.name),
          .capabilities = nvidia_capabilities(card.sms, card.capability),
          .rates = {.linear = flops,
                    .conv = flops,
                    .attention = flops * (turing ? 0.25 : 0.8),
                    .memory = 0.8e9 * card.memory_gbs,
                    .upload = 1e9 * card.link_gbs,
                    .download = 1e9 * card.link_gbs,
                    .launch_seconds = 2e-6,
                    .fp32 = card.sms * (turing ? 0.15e12 : 0.3e12),
                    .fp8 = 1.8 * flops,
                    .least_rows = 5.0 * card.sms,
                    .copy_seconds = 10e-6},
          .limit_bytes = default_limit(card.gib * kGiB, /*drives_display=*/false),
          .is_estimated = true};
}

DeviceProfile parse_card(std::string_view text) {
  const std::string_view name = text.substr(0, text.find(':'));
  const auto* card = std::ranges::find(kCards, normalized(name), [](const KnownCard& c) { return normalized(c.name); });
  const bool is_size = name == text && !text.empty() && std::isdigit(static_cast<unsigned char>(text.front())) != 0 &&
                       (to_lower(text).ends_with('b') || to_lower(text).ends_with('g') || parse_integer(text) >= kMiB);
  if (card == kCards.end() && !is_size) {
    std::vector<std::string_view> names;
    names.reserve(kCards.size());
    for (const KnownCard& known : kCards) names.push_back(known.name);
    std::ranges::sort(names);
    throw InputError("--hardware {}: neither a size such as 8GiB nor one of {}", quote(text), join(names));
  }
  DeviceProfile profile = profile_of(is_size ? kCards.front() : *card);
  if (is_size) profile.name = formatted("like an {}", profile.name);
  if (is_size || name != text) profile.limit_bytes = parse_bytes(text.substr(text.find(':') + 1), "--hardware");
  return profile;
}

}  // namespace

std::vector<DeviceProfile> parse_hardware(std::string_view list) {
  std::vector<DeviceProfile> profiles;
  for (std::string_view item : split(list, ',')) {
    const size_t times = to_lower(item).find('x');
    const auto copies = times == std::string_view::npos ? std::nullopt : parse_integer(item.substr(0, times));
    if (copies) item = trim(item.substr(times + 1));
    if (copies.value_or(1) < 1 || copies.value_or(1) > kMaxCards - std::ssize(profiles)) {
      throw InputError("--hardware {}: it must list 1 to {} cards", quote(list), kMaxCards);
    }
    profiles.insert(profiles.end(), copies.value_or(1), parse_card(item));
  }
  for (int id = 0; id < std::ssize(profiles); ++id) profiles[id].id = id;
  return profiles;
}

}  // namespace tandem
