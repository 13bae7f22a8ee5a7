// A regular expression that finds the words of a text. It is for Tandem's own patterns, never for a user's.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

struct pcre2_real_code_8;

namespace tandem {

class WordPattern {
 public:
  /// In PCRE2's syntax. It must never match nothing.
  explicit WordPattern(std::string_view pattern);

  /// Each match in valid UTF-8, or its groups where it has any.
  std::vector<std::string_view> find_all(std::string_view text) const;

 private:
  std::shared_ptr<const pcre2_real_code_8> code_;
};

}  // namespace tandem
