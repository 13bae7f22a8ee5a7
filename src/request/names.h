// The names of samplers, schedules and noise generators: Tandem's own, and A1111's and ComfyUI's spellings of them.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace tandem {

enum class Sampler { Euler, EulerAncestral, Dpm2m, DpmSde, Dpm2mSde, Dpm3mSde, Ddim, UniPc, Lcm, Heun, Dpm2sAncestral };
enum class Schedule {
  Leading,
  Trailing,
  Linspace,
  Karras,
  Exponential,
  SgmUniform,
  Ays,
  Uniform,
  Simple,
  DdimUniform,
  Beta
};
/// Which random number generator turns a seed into noise. It is independent of the device that computes.
enum class Rng { Cpu, Cuda };
/// Whose meaning applies to the settings that diffusers and A1111 interpret differently. docs/a1111.md lists them.
enum class Conventions { Diffusers, A1111 };

std::span<const Sampler> all_samplers();
std::span<const Schedule> all_schedules();

/// "euler-a"
std::string_view name_of(Sampler sampler);
std::string_view name_of(Schedule schedule);
std::string_view name_of(Rng rng);
std::string_view name_of(Conventions conventions);

/// "Euler a"
std::string_view a1111_name(Sampler sampler);
std::string_view a1111_name(Schedule schedule);
std::string_view a1111_name(Rng rng);

/// "euler, euler-a, ..."
std::string sampler_names();
std::string schedule_names();

/// Letter case does not matter, and a space, "_" and "-" are alike. "automatic" gives nothing: the model's own. Any
/// other word is an InputError that lists the names.
std::optional<Sampler> parse_sampler(std::string_view text);
std::optional<Schedule> parse_schedule(std::string_view text);
Rng parse_rng(std::string_view text);
Conventions parse_conventions(std::string_view text);

/// What A1111's schedule "Automatic" means for this sampler.
Schedule a1111_schedule(Sampler sampler);

/// A1111 once named both at once, as in "DPM++ 2M Karras". `parse_sampler` accepts such a name, and this gives its
/// other half. It throws nothing.
std::optional<Schedule> schedule_in_sampler_name(std::string_view text);

}  // namespace tandem
