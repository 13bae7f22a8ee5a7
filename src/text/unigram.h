// SentencePiece's unigram model, which cuts one word into its likeliest tokens. It does not find the words.
#pragma once

#include "text/token_table.h"

namespace tandem {

class Unigram {
 public:
  /// `scores` has a log probability for each id, of which `unknown` is one.
  Unigram(std::vector<TokenEntry> tokens, std::vector<double> scores, int32_t unknown);

  std::optional<int32_t> find(std::string_view token) const { return tokens_.find(token); }

  /// Appends the tokens of a UTF-8 word to `ids`. A run of characters that have no token becomes one `unknown`.
  void encode(std::string_view word, std::vector<int32_t>& ids) const;

 private:
  TokenTable tokens_;
  std::vector<double> scores_;
  int32_t unknown_;
  double unknown_score_;
};

}  // namespace tandem
