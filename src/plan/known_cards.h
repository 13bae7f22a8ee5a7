// Profiles of cards that are not in the machine, for planning a purchase or a deployment.
#pragma once

#include <string_view>
#include <vector>

#include "plan/profile.h"

namespace tandem {

/// Of a desktop with two channels of memory.
constexpr HostRates kDesktopRates{
    .upload = 45e9, .download = 45e9, .issue_seconds = 6e-6, .shared_issue_seconds = 2e-6};

/// Reads a list such as "8GiB,8GiB", "rtx3060,RTX 4090", "4x3090", "3080 12GB" or "3080:6GiB". A bare size is a card as
/// fast as an RTX 3060 with that limit. Rates are estimates from data sheets.
std::vector<DeviceProfile> parse_hardware(std::string_view list);

/// The SMs of each card that it knows.
std::vector<int> known_sm_counts();

}  // namespace tandem
