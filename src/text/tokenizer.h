// CLIP's tokenizer, which gives the ids of transformers' CLIPTokenizer. It neither pads nor cuts, and opens no file.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tandem {

class Vocabulary;

/// The content of vocab.json, merges.txt, tokenizer_config.json and special_tokens_map.json, where they exist.
struct TokenizerFiles {
  /// For messages.
  std::string folder;
  std::optional<std::string> vocab, merges, config, special_tokens;
};

/// A token that is found in the text before the text is split into words, such as a typed "<|endoftext|>".
struct AddedToken {
  std::string text;
  int32_t id = 0;
  /// Whether it is sought after lower-casing, or in the text as typed.
  bool normalized = false;
};

/// Immutable, so threads may share one.
class Tokenizer {
 public:
  /// With neither vocab nor merges, it uses the compiled-in vocabulary. `default_pad` is for files that name no
  /// padding token: "<|endoftext|>" for SDXL's first encoder and "!" for its second.
  Tokenizer(const TokenizerFiles& files, std::string_view default_pad);

  /// The ids of UTF-8 text, with no start, end or padding.
  std::vector<int32_t> encode(std::string_view text) const;

  int32_t start() const { return start_; }
  int32_t end() const { return end_; }
  int32_t pad() const { return pad_; }
  /// One more than the largest id.
  int32_t size() const { return size_; }

 private:
  std::shared_ptr<const Vocabulary> vocabulary_;
  std::vector<AddedToken> added_;
  int32_t start_ = 0, end_ = 0, pad_ = 0, unknown_ = 0, size_ = 0;
};

}  // namespace tandem
