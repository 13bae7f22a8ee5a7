// A1111's settings, and the check of any of its objects against the table in request/a1111/fields.h.
#pragma once

#include <set>

#include "request/a1111/fields.h"
#include "server/job_service.h"

namespace tandem {

/// Throws Unsupported.
[[noreturn]] void refuse_a1111_field(std::string_view key, std::string_view feature);

/// Refuses the first field that asks for what Tandem cannot do, but for those `excused`. Keys that A1111 does not have
/// get a warning.
void check_a1111_fields(const Json& object, A1111Scope scope, std::vector<std::string>& warnings,
                        const std::set<std::string_view>& excused = {});

/// The settings that Tandem obeys, with their values at the start.
Json default_a1111_settings();

/// Applies `settings` to a submission. "Automatic" goes back to the server's defaults.
void apply_a1111_settings(const Json& settings, const JobService& service, Submission& submission);

/// The name under `key`, or an empty string if it is one of A1111's spellings of "the default".
std::string chosen_name(const Json& object, std::string_view key);

}  // namespace tandem
