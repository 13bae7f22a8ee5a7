// The names of samplers, schedules and noise generators: Tandem's own, and A1111's spellings of them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "request/request.h"

namespace tandem {

/// "euler-a"
std::string_view name_of(Sampler sampler);
std::string_view name_of(Schedule schedule);
std::string_view name_of(Rng rng);

/// "Euler a"
std::string_view a1111_name(Sampler sampler);
std::string_view a1111_name(Schedule schedule);
std::string_view a1111_name(Rng rng);

/// "euler, euler-a"
std::string sampler_names();
std::string schedule_names();

/// Letter case does not matter, and a space, "_" and "-" are alike. "automatic" gives nothing: the model's own. Any
/// other word is an InputError that lists the names.
std::optional<Sampler> parse_sampler(std::string_view text);
std::optional<Schedule> parse_schedule(std::string_view text);
Rng parse_rng(std::string_view text);

}  // namespace tandem
