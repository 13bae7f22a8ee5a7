// A prompt's phrases as the chunks of tokens that one text encoder reads, with their weights and textual inversions.
#pragma once

#include <array>
#include <memory>
#include <span>

#include "request/prompt.h"
#include "text/tokenizer.h"

namespace tandem {

/// A chunk has a start token, an end token and this many tokens between them.
constexpr int kChunkTokens = 75;
constexpr int kEncoderPositions = kChunkTokens + 2;
constexpr int kMaxChunks = 16;

/// A textual inversion.
struct Embedding {
  std::string word;
  /// For messages.
  std::string source;
  int64_t vectors = 0;
  /// For each text encoder, [vectors, width].
  std::array<std::vector<float>, 2> values;
};
using Embeddings = std::vector<std::shared_ptr<const Embedding>>;

/// Where `word` first stands in `text` by itself and in any letter case, or npos.
size_t find_word(std::string_view text, std::string_view word);

struct Token {
  int32_t id = 0;
  float weight = 1;
  /// An embedding's vector, where one takes the place of the id's.
  std::span<const float> vector;
};

/// Returns whole chunks, one after another. `encoder` picks the embeddings' values, and `what` names the prompt in
/// errors. Unless the prompt is `literal`, a full chunk ends at a comma among its last tokens, as in A1111, and
/// ComfyUI's "embedding:" before a word that is none of the embeddings is an InputError.
std::vector<Token> tokenize_prompt(std::span<const Phrase> phrases, const Tokenizer& tokenizer,
                                   const Embeddings& embeddings, size_t encoder, std::string_view what, bool literal);

}  // namespace tandem
