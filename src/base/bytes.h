// Byte sizes and rates as people type and read them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tandem {

constexpr int64_t kKiB = 1024;
constexpr int64_t kMiB = 1024 * kKiB;
constexpr int64_t kGiB = 1024 * kMiB;

/// Reads "6GiB" (2^30), "6 GB" (10^9), "1.5g" or "1048576", in any letter case. A unit is always bytes, never bits.
/// `what` names the option in the InputError.
int64_t parse_bytes(std::string_view text, std::string_view what);

/// Reads "6GB/s" or "6GB", in bytes a second.
double parse_rate(std::string_view text, std::string_view what);

/// "5.96 GiB"
std::string format_bytes(int64_t bytes);

}  // namespace tandem
