// The special and added tokens that a tokenizer's folder declares, read with transformers' precedence.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"
#include "text/vocabulary.h"

namespace tandem {

struct TokenizerConfig {
  static TokenizerConfig read(const TokenizerFiles& files, std::string_view default_pad, const Vocabulary& vocabulary);

  /// The four below, and any others.
  std::vector<AddedToken> added;
  int32_t start = 0, end = 0, unknown = 0, pad = 0;
};

}  // namespace tandem
