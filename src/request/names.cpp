#include "request/names.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <span>

#include "base/error.h"
#include "base/text.h"

namespace tandem {
namespace {

struct Spellings {
  std::string_view own;
  std::string_view a1111;
  std::array<std::string_view, 2> others;
};

// Each table is in the order of its enum.
constexpr Spellings kSamplers[] = {
    {"euler", "Euler", {"k_euler"}},
    {"euler-a", "Euler a", {"k_euler_a", "k_euler_ancestral"}},
};
// A1111 has no leading or trailing schedule. It reads a name that it does not know as "Automatic".
constexpr Spellings kSchedules[] = {
    {"leading", "Leading"}, {"trailing", "Trailing"},       {"linspace", "Uniform"},
    {"karras", "Karras"},   {"exponential", "Exponential"},
};
constexpr Spellings kRngs[] = {{"cpu", "CPU"}, {"cuda", "NV", {"GPU"}}};

std::string fold(std::string_view text) {
  std::string folded = to_lower(trim(text));
  std::ranges::replace_if(folded, [](char c) { return c == ' ' || c == '_'; }, '-');
  return folded;
}

std::string own_names(std::span<const Spellings> table) { return join(table | std::views::transform(&Spellings::own)); }

template <class Enum>
Enum parse(std::string_view text, std::span<const Spellings> table) {
  const std::string word = fold(text);
  const auto matches = [&](std::string_view spelling) { return !spelling.empty() && fold(spelling) == word; };
  for (size_t i = 0; i < table.size(); ++i) {
    const auto& [own, a1111, others] = table[i];
    if (matches(own) || matches(a1111) || std::ranges::any_of(others, matches)) return static_cast<Enum>(i);
  }
  throw InputError("Tandem supports only {}", own_names(table));
}

template <class Enum>
std::optional<Enum> parse_or_automatic(std::string_view text, std::span<const Spellings> table) {
  return fold(text) == "automatic" ? std::nullopt : std::optional(parse<Enum>(text, table));
}

}  // namespace

std::string_view name_of(Sampler sampler) { return kSamplers[static_cast<size_t>(sampler)].own; }
std::string_view name_of(Schedule schedule) { return kSchedules[static_cast<size_t>(schedule)].own; }
std::string_view name_of(Rng rng) { return kRngs[static_cast<size_t>(rng)].own; }

std::string_view a1111_name(Sampler sampler) { return kSamplers[static_cast<size_t>(sampler)].a1111; }
std::string_view a1111_name(Schedule schedule) { return kSchedules[static_cast<size_t>(schedule)].a1111; }
std::string_view a1111_name(Rng rng) { return kRngs[static_cast<size_t>(rng)].a1111; }

std::string sampler_names() { return own_names(kSamplers); }
std::string schedule_names() { return own_names(kSchedules); }

std::optional<Sampler> parse_sampler(std::string_view text) { return parse_or_automatic<Sampler>(text, kSamplers); }
std::optional<Schedule> parse_schedule(std::string_view text) { return parse_or_automatic<Schedule>(text, kSchedules); }
Rng parse_rng(std::string_view text) { return parse<Rng>(text, kRngs); }

}  // namespace tandem
