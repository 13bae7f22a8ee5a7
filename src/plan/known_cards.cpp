#include "plan/known_cards.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/format.h"
#include "base/text.h"

namespace tandem {
namespace {

constexpr int64_t kMaxCards = 64;

/// What a kind of card gains over products with fp32 sums. Data sheets give a GeForce twice that rate with fp16 sums
/// and four times in int8, and these are the parts of that which others have seen in whole models.
struct Generation {
  int capability;  // The oldest that has all of its types.
  double fp16, fp8, int8;
};

constexpr Generation kRtx20{kTuring, 1.35, 0, 2.8}, kRtx30{kAmpere, 1.35, 0, 2.8};
constexpr Generation kRtx40{kAda, 1.35, 1.8, 2.8}, kRtx50{kAda, 1.35, 2.8, 2.8};
constexpr Generation kTuringServer{kTuring, 1, 0, 1.7}, kAmpereServer{kAmpere, 1, 0, 1.7},
    kAdaServer{kAda, 1, 1.8, 1.2};

struct KnownCard {
  std::string_view name;
  int gib;
  int sms;
  double teraflops;  // What dense fp16 products with fp32 sums can be expected to sustain.
  double memory_gbs;
  double link_gbs;
  Generation generation;
};

// A laptop's rate depends on its power limit, and these are for a middling one.
constexpr auto kCards = std::to_array<KnownCard>({
    {"RTX 3060", 12, 28, 23, 360, 25, kRtx30},
    {"RTX 2060", 6, 30, 22, 336, 12, kRtx20},
    {"RTX 2060 Super", 8, 34, 26, 448, 12, kRtx20},
    {"RTX 2070", 8, 36, 26, 448, 12, kRtx20},
    {"RTX 2070 Super", 8, 40, 33, 448, 12, kRtx20},
    {"RTX 2080", 8, 46, 35, 448, 12, kRtx20},
    {"RTX 2080 Super", 8, 48, 40, 496, 12, kRtx20},
    {"RTX 2080 Ti", 11, 68, 47, 616, 12, kRtx20},
    {"RTX 2060 Laptop", 6, 30, 17, 336, 12, kRtx20},
    {"RTX 2070 Laptop", 8, 36, 23, 448, 12, kRtx20},
    {"RTX 2070 Super Laptop", 8, 40, 26, 448, 12, kRtx20},
    {"RTX 2080 Laptop", 8, 46, 32, 448, 12, kRtx20},
    {"RTX 2080 Super Laptop", 8, 48, 33, 448, 12, kRtx20},
    {"RTX 3050", 8, 20, 16, 224, 12, kRtx30},
    {"RTX 3060 Ti", 8, 38, 29, 448, 25, kRtx30},
    {"RTX 3070", 8, 46, 36, 448, 25, kRtx30},
    {"RTX 3070 Ti", 8, 48, 39, 608, 25, kRtx30},
    {"RTX 3080", 10, 68, 53, 760, 25, kRtx30},
    {"RTX 3080 Ti", 12, 80, 61, 912, 25, kRtx30},
    {"RTX 3090", 24, 82, 63, 936, 25, kRtx30},
    {"RTX 3090 Ti", 24, 84, 72, 1008, 25, kRtx30},
    {"RTX 3050 Laptop", 4, 16, 11, 192, 12, kRtx30},
    {"RTX 3050 Ti Laptop", 4, 20, 13, 192, 12, kRtx30},
    {"RTX 3060 Laptop", 6, 30, 21, 336, 12, kRtx30},
    {"RTX 3070 Laptop", 8, 40, 28, 448, 12, kRtx30},
    {"RTX 3070 Ti Laptop", 8, 46, 30, 448, 12, kRtx30},
    {"RTX 3080 Laptop", 8, 48, 33, 448, 12, kRtx30},
    {"RTX 3080 Ti Laptop", 16, 58, 37, 512, 12, kRtx30},
    {"RTX 4060", 8, 24, 27, 272, 12, kRtx40},
    {"RTX 4060 Ti", 8, 34, 39, 288, 12, kRtx40},
    {"RTX 4070", 12, 46, 52, 504, 25, kRtx40},
    {"RTX 4070 Super", 12, 56, 64, 504, 25, kRtx40},
    {"RTX 4070 Ti", 12, 60, 71, 504, 25, kRtx40},
    {"RTX 4070 Ti Super", 16, 66, 79, 672, 25, kRtx40},
    {"RTX 4080", 16, 76, 87, 717, 25, kRtx40},
    {"RTX 4080 Super", 16, 80, 94, 736, 25, kRtx40},
    {"RTX 4090", 24, 128, 147, 1008, 25, kRtx40},
    {"RTX 4050 Laptop", 6, 20, 19, 192, 12, kRtx40},
    {"RTX 4060 Laptop", 8, 24, 23, 256, 12, kRtx40},
    {"RTX 4070 Laptop", 8, 36, 32, 256, 12, kRtx40},
    {"RTX 4080 Laptop", 12, 58, 53, 432, 25, kRtx40},
    {"RTX 4090 Laptop", 16, 76, 63, 576, 25, kRtx40},
    {"RTX 5050", 8, 20, 24, 320, 25, kRtx50},
    {"RTX 5060", 8, 30, 35, 448, 25, kRtx50},
    {"RTX 5060 Ti", 16, 36, 42, 448, 25, kRtx50},
    {"RTX 5070", 12, 48, 55, 672, 45, kRtx50},
    {"RTX 5070 Ti", 16, 70, 79, 896, 45, kRtx50},
    {"RTX 5080", 16, 84, 100, 960, 45, kRtx50},
    {"RTX 5090", 32, 170, 186, 1792, 45, kRtx50},
    {"RTX 5050 Laptop", 8, 20, 20, 384, 25, kRtx50},
    {"RTX 5060 Laptop", 8, 26, 25, 384, 25, kRtx50},
    {"RTX 5070 Laptop", 8, 36, 33, 384, 25, kRtx50},
    {"RTX 5070 Ti Laptop", 12, 46, 42, 672, 25, kRtx50},
    {"RTX 5080 Laptop", 16, 60, 55, 896, 25, kRtx50},
    {"RTX 5090 Laptop", 24, 82, 68, 896, 25, kRtx50},
    {"T4", 15, 40, 25, 320, 12, kTuringServer},
    {"A10", 22, 72, 75, 600, 25, kAmpereServer},
    {"A100", 40, 108, 220, 1555, 25, kAmpereServer},
    {"L4", 22, 58, 60, 300, 25, kAdaServer},
    {"H100", 79, 132, 620, 3350, 45, kAdaServer},
});

/// "NVIDIA GeForce RTX 3060 Ti" and "3060ti" are the same card.
std::string normalized(std::string_view name) {
  std::string key = to_lower(name);
  std::erase_if(key, [](char c) { return c == ' ' || c == '-' || c == '_'; });
  for (const std::string_view prefix : {"nvidia", "geforce", "tesla", "rtx"}) {
    if (key.starts_with(prefix)) key.erase(0, prefix.size());
  }
  constexpr auto kSynonyms = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{"gpu", ""}, {"super", "s"}, {"withmaxqdesign", "laptop"}, {"maxq", "laptop"}, {"mobile", "laptop"}});
  for (const auto& [word, synonym] : kSynonyms) {
    if (const size_t at = key.find(word); at != std::string::npos) key.replace(at, word.size(), synonym);
  }
  return key;
}

DeviceProfile profile_of(const KnownCard& card) {
  const double flops = card.teraflops * 1e12;
  const Generation& generation = card.generation;
  return {.name = std::string(card.name),
          .capabilities = nvidia_capabilities(card.sms, generation.capability),
          .rates = {.linear = generation.fp16 * flops,
                    .conv = generation.fp16 * flops,
                    .attention = 0.8 * flops,
                    .memory = 0.8e9 * card.memory_gbs,
                    .upload = 1e9 * card.link_gbs,
                    .download = 1e9 * card.link_gbs,
                    .launch_seconds = 2e-6,
                    .fp32 = card.sms * (generation.capability == kTuring ? 0.15e12 : 0.3e12),
                    .bf16 = flops,
                    .fp8 = generation.fp8 * flops,
                    .int8 = generation.int8 * flops,
                    .least_rows = 2.5 * card.sms,
                    .copy_seconds = 10e-6},
          .limit_bytes = default_limit(card.gib * kGiB, /*drives_display=*/false),
          .is_estimated = true};
}

/// A name may end in the card's memory, as "RTX 3060 12GB" does, since some are sold with two sizes.
std::optional<KnownCard> find_card(std::string_view name) {
  const std::string key = normalized(name);
  for (KnownCard card : kCards) {
    const std::string known = normalized(card.name);
    if (key == known) return card;
    if (!key.starts_with(known)) continue;
    const std::string_view memory = std::string_view(key).substr(known.size());
    const size_t digits = std::min(memory.find('g'), memory.size());
    const std::string_view unit = memory.substr(digits);
    if (digits > 2 || (unit != "g" && unit != "gb" && unit != "gib")) continue;
    card.gib = static_cast<int>(parse_integer(memory.substr(0, digits)).value_or(0));
    if (card.gib > 0) return card;
  }
  return std::nullopt;
}

/// A number with a unit, or one too large to be a card's name.
bool is_size(std::string_view text) {
  const size_t unit = text.find_first_not_of("0123456789.");
  if (unit == std::string_view::npos) return parse_integer(text) >= kMiB;
  const std::string letters = to_lower(trim(text.substr(unit)));
  return unit > 0 && letters.find_first_not_of("kmgtib") == std::string::npos &&
         (letters.ends_with('b') || letters.ends_with('g'));
}

DeviceProfile parse_card(std::string_view text) {
  const size_t colon = text.find(':');
  if (const auto card = find_card(text.substr(0, colon))) {
    DeviceProfile profile = profile_of(*card);
    if (colon != std::string_view::npos) profile.limit_bytes = parse_bytes(text.substr(colon + 1), "--hardware");
    return profile;
  }
  if (!is_size(text)) {
    std::vector<std::string_view> names;
    names.reserve(kCards.size());
    for (const KnownCard& known : kCards) names.push_back(known.name);
    std::ranges::sort(names);
    throw InputError("--hardware {}: neither a size such as 8GiB nor one of {}", quote(text), join(names));
  }
  DeviceProfile profile = profile_of(kCards.front());
  profile.name = formatted("like an {}", profile.name);
  profile.limit_bytes = parse_bytes(text, "--hardware");
  return profile;
}

/// "2x3090" and "3090x2" are both two of "3090".
std::pair<int64_t, std::string_view> split_count(std::string_view item) {
  if (const size_t last = item.find_last_of("xX"); last != std::string_view::npos) {
    const std::string_view card = trim(item.substr(0, last));
    const auto count = parse_integer(item.substr(last + 1));
    if (count && find_card(card.substr(0, card.find(':')))) return {*count, card};
  }
  if (const size_t first = item.find_first_of("xX"); first != std::string_view::npos) {
    if (const auto count = parse_integer(item.substr(0, first))) return {*count, trim(item.substr(first + 1))};
  }
  return {1, item};
}

}  // namespace

std::vector<int> known_sm_counts() {
  std::vector<int> counts(kCards.size());
  std::ranges::transform(kCards, counts.begin(), &KnownCard::sms);
  return counts;
}

std::vector<DeviceProfile> parse_hardware(std::string_view list) {
  std::vector<DeviceProfile> profiles;
  for (const std::string_view item : split(list, ',')) {
    const auto [count, card] = split_count(item);
    if (count < 1 || count > kMaxCards - std::ssize(profiles)) {
      throw InputError("--hardware {}: it must list 1 to {} cards", quote(list), kMaxCards);
    }
    profiles.insert(profiles.end(), count, parse_card(card));
  }
  for (int id = 0; id < std::ssize(profiles); ++id) profiles[id].id = id;
  return profiles;
}

}  // namespace tandem
