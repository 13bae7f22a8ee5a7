// Parses a tokenizer.json. It checks the form of the two long lists, and leaves the meaning of the rest to others.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "text/token_table.h"

namespace tandem {

/// Qwen3's file has 11 MiB, and its longest token 256 bytes.
constexpr size_t kMaxTokenizerJsonBytes = 32 * kMiB;
constexpr size_t kMaxTokenBytes = 512;

struct TokenizerJson {
  /// `source` is for messages.
  TokenizerJson(std::string_view text, const std::string& source);

  /// An object: the file, with model.vocab and model.merges left empty.
  nlohmann::json settings;
  /// At least one. Their ids are below their count.
  std::vector<TokenEntry> tokens;
  /// One for each token where the vocabulary is a list, as Unigram's is, and otherwise none.
  std::vector<double> scores;
  std::vector<std::pair<std::string, std::string>> merges;
};

}  // namespace tandem
