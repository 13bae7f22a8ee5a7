// What must hold of each parser for any bytes at all. libFuzzer (tools/fuzz) and a seeded test run the same bodies.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tandem::test {

struct FuzzTarget {
  std::string_view name;
  /// False where the parser refused the bytes with an InputError, or found nothing. Any exception is a fault.
  bool (*accepts)(std::string_view bytes);
  /// Small inputs that it accepts.
  std::vector<std::string> (*seeds)();
};

std::span<const FuzzTarget> fuzz_targets();

}  // namespace tandem::test
