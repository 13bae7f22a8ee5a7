#include "base/bytes.h"

#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/format.h"
#include "base/text.h"

namespace tandem {

int64_t parse_bytes(std::string_view text, std::string_view what) {
  const std::string lowered = to_lower(trim(text));
  double number = 0;
  const auto [rest, error] = std::from_chars(lowered.data(), lowered.data() + lowered.size(), number);
  std::string_view unit = trim(rest);
  if (unit.ends_with('b')) unit.remove_suffix(1);

  // A bare "8g" is binary, as it is to Docker and systemd.
  const bool binary = unit.ends_with('i') || !lowered.ends_with('b');
  if (unit.size() == 2 && unit.ends_with('i')) unit.remove_suffix(1);
  const size_t prefix = unit.size() == 1 ? std::string_view("kmgt").find(unit) : std::string_view::npos;
  const bool known_unit = unit.empty() || prefix != std::string_view::npos;
  const double bytes = number * std::pow(binary ? 1024 : 1000, unit.empty() ? 0 : prefix + 1);
  if (error != std::errc() || !known_unit || std::isnan(bytes) || bytes < 0 || bytes >= 0x1p60) {
    throw InputError("{} {}: not a size in bytes; write it like 6GiB, 6GB or 512MiB", what, quote(text));
  }
  return std::llround(bytes);
}

double parse_rate(std::string_view text, std::string_view what) {
  std::string_view size = trim(text);
  if (to_lower(size).ends_with("/s")) size.remove_suffix(2);
  const int64_t bytes = parse_bytes(size, what);
  if (bytes < kKiB) throw InputError("{} {}: too slow to be a link; write it like 6GB/s", what, quote(text));
  return static_cast<double>(bytes);
}

std::string format_bytes(int64_t bytes) {
  const auto in = [bytes](int64_t unit) { return static_cast<double>(bytes) / static_cast<double>(unit); };
  if (bytes >= kGiB) return formatted("{:.2f} GiB", in(kGiB));
  if (bytes >= kMiB) return formatted("{:.1f} MiB", in(kMiB));
  if (bytes >= kKiB) return formatted("{:.1f} KiB", in(kKiB));
  return formatted("{} B", bytes);
}

}  // namespace tandem
