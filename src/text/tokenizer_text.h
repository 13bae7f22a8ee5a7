// What CLIP does to text before it looks anything up. No vocabulary is involved.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tandem {

/// NFC, then lower case. Text that is not UTF-8 is an InputError.
std::string normalize_text(std::string_view text);

/// Cuts normalised text into contractions, runs of letters, single digits and runs of other signs, and drops spaces.
std::vector<std::string_view> split_words(std::string_view text);

}  // namespace tandem
