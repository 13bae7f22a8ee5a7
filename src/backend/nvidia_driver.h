// Finds out whether this machine has an NVIDIA card, without any of CUDA's libraries but the driver's own.
#pragma once

#include <filesystem>
#include <string_view>

namespace tandem {

/// The end of every message about a card that cannot be used.
constexpr std::string_view kCpuInstead = "or pass --devices cpu to run on the CPU";

/// False only where there is no card, or CUDA_VISIBLE_DEVICES hides them all. A card that is there but has no
/// working driver throws, so that it never becomes a silent run on the CPU. `root` is "/" outside tests.
bool nvidia_card_present(const std::filesystem::path& root = "/");

}  // namespace tandem
