// The tokenizers of T5 and Qwen3, which give the ids that the tokenizers library gives for a tokenizer.json. They add
// no token, neither pad nor cut, and open no file. CLIP's tokenizer is in tokenizer.h.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tandem {

enum class Subwords { T5, Qwen };

/// Immutable, so threads may share one.
class SubwordTokenizer {
 public:
  /// From the content of a folder's own tokenizer.json. `source` names it in the InputError for a file that is
  /// damaged, or that has a part which Tandem does not implement.
  SubwordTokenizer(std::string_view tokenizer_json, const std::string& source);
  /// For models that carry none. Each is built on first use.
  static std::shared_ptr<const SubwordTokenizer> builtin(Subwords kind);

  /// Added tokens in the text, such as "</s>" or "<think>", get their ids. Text that is not UTF-8 is an InputError.
  std::vector<int32_t> encode(std::string_view text) const;

  /// `token` is spelled as in the file.
  std::optional<int32_t> id_of(std::string_view token) const;
  /// One more than the largest id.
  int32_t size() const;

 private:
  class Impl;
  std::shared_ptr<const Impl> impl_;
};

}  // namespace tandem
