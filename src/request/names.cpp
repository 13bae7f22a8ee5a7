#include "request/names.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace tandem {
namespace {

struct Spellings {
  std::string_view own;
  std::string_view a1111;
  std::array<std::string_view, 3> others;
};

// Each table is in the order of its enum.
constexpr Spellings kSamplers[] = {
    {"euler", "Euler", {"k_euler"}},
    {"euler-a", "Euler a", {"k_euler_a", "k_euler_ancestral", "euler_ancestral"}},
    {"dpm++2m", "DPM++ 2M", {"k_dpmpp_2m", "dpmpp_2m"}},
    {"dpm++sde", "DPM++ SDE", {"k_dpmpp_sde", "dpmpp_sde", "dpmpp_sde_gpu"}},
    {"dpm++2m-sde", "DPM++ 2M SDE", {"k_dpmpp_2m_sde", "dpmpp_2m_sde", "dpmpp_2m_sde_gpu"}},
    {"dpm++3m-sde", "DPM++ 3M SDE", {"k_dpmpp_3m_sde", "dpmpp_3m_sde", "dpmpp_3m_sde_gpu"}},
    {"ddim", "DDIM"},
    {"unipc", "UniPC", {"uni_pc", "uni_pc_bh2"}},
    {"lcm", "LCM", {"k_lcm"}},
    {"heun", "Heun", {"k_heun"}},
    {"dpm++2s-a", "DPM++ 2S a", {"k_dpmpp_2s_a", "dpmpp_2s_ancestral"}},
};
// A1111 has no leading or trailing schedule. It reads a name that it does not know as "Automatic".
constexpr Spellings kSchedules[] = {
    {"leading", "Leading"},
    {"trailing", "Trailing"},
    {"linspace", "Linspace"},
    {"karras", "Karras"},
    {"exponential", "Exponential"},
    {"sgm-uniform", "SGM Uniform", {"SGMUniform"}},
    {"ays", "Align Your Steps"},
    {"uniform", "Uniform", {"normal"}},
    {"simple", "Simple"},
    {"ddim-uniform", "DDIM"},
    {"beta", "Beta"},
};
constexpr Spellings kRngs[] = {{"cpu", "CPU"}, {"cuda", "NV", {"GPU"}}};
constexpr Spellings kConventions[] = {{"diffusers"}, {"a1111"}};

/// How A1111's old names for a sampler with its schedule end, once folded.
constexpr std::pair<std::string_view, Schedule> kEndings[] = {
    {"-karras", Schedule::Karras},
    {"-ka", Schedule::Karras},
    {"-exponential", Schedule::Exponential},
    {"-exp", Schedule::Exponential},
    {"-sgm-uniform", Schedule::SgmUniform},
    {"-sgmuniform", Schedule::SgmUniform},
    {"-uniform", Schedule::Uniform},
    {"-align-your-steps", Schedule::Ays},
    {"-simple", Schedule::Simple},
    {"-normal", Schedule::Uniform},
    {"-beta", Schedule::Beta},
};

template <class Enum, size_t kCount>
constexpr std::array<Enum, kCount> kMembers = [] {
  std::array<Enum, kCount> members{};
  for (size_t i = 0; i < kCount; ++i) members[i] = static_cast<Enum>(i);
  return members;
}();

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
  throw Unsupported("Tandem supports only {}", own_names(table));
}

template <class Enum>
std::optional<Enum> parse_or_automatic(std::string_view text, std::span<const Spellings> table) {
  return fold(text) == "automatic" ? std::nullopt : std::optional(parse<Enum>(text, table));
}

std::pair<std::string, std::optional<Schedule>> split_sampler_name(std::string_view text) {
  const std::string word = fold(text);
  for (const auto& [ending, schedule] : kEndings) {
    if (word.ends_with(ending)) return {word.substr(0, word.size() - ending.size()), schedule};
  }
  return {word, std::nullopt};
}

}  // namespace

std::span<const Sampler> all_samplers() { return kMembers<Sampler, std::size(kSamplers)>; }
std::span<const Schedule> all_schedules() { return kMembers<Schedule, std::size(kSchedules)>; }

std::string_view name_of(Sampler sampler) { return kSamplers[static_cast<size_t>(sampler)].own; }
std::string_view name_of(Schedule schedule) { return kSchedules[static_cast<size_t>(schedule)].own; }
std::string_view name_of(Rng rng) { return kRngs[static_cast<size_t>(rng)].own; }
std::string_view name_of(Conventions conventions) { return kConventions[static_cast<size_t>(conventions)].own; }

std::string_view a1111_name(Sampler sampler) { return kSamplers[static_cast<size_t>(sampler)].a1111; }
std::string_view a1111_name(Schedule schedule) { return kSchedules[static_cast<size_t>(schedule)].a1111; }
std::string_view a1111_name(Rng rng) { return kRngs[static_cast<size_t>(rng)].a1111; }

std::string sampler_names() { return own_names(kSamplers); }
std::string schedule_names() { return own_names(kSchedules); }

std::optional<Sampler> parse_sampler(std::string_view text) {
  return parse_or_automatic<Sampler>(split_sampler_name(text).first, kSamplers);
}
std::optional<Schedule> parse_schedule(std::string_view text) { return parse_or_automatic<Schedule>(text, kSchedules); }
Rng parse_rng(std::string_view text) { return parse<Rng>(text, kRngs); }
Conventions parse_conventions(std::string_view text) { return parse<Conventions>(text, kConventions); }

Schedule a1111_schedule(Sampler sampler) {
  if (sampler == Sampler::Dpm2m || sampler == Sampler::DpmSde || sampler == Sampler::Dpm2sAncestral)
    return Schedule::Karras;
  if (sampler == Sampler::Dpm2mSde || sampler == Sampler::Dpm3mSde) return Schedule::Exponential;
  return Schedule::Uniform;
}

std::optional<Schedule> schedule_in_sampler_name(std::string_view text) { return split_sampler_name(text).second; }

}  // namespace tandem
