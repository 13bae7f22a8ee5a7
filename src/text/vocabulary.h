// A byte-level BPE vocabulary, and the merging of one word into its tokens. It does not find the words.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "text/token_table.h"

namespace tandem {

constexpr std::string_view kStartOfText = "<|startoftext|>";
constexpr std::string_view kEndOfText = "<|endoftext|>";
/// Far above any real id, and low enough that nothing overflows.
constexpr int32_t kMaxTokenId = 1 << 24;

class Vocabulary {
 public:
  /// From the content of CLIP's vocab.json and merges.txt. `folder` is for messages.
  static Vocabulary read(std::string_view vocab, std::string_view merges, std::string_view folder);
  /// From merges alone, numbered as CLIP's authors did: bytes, bytes that end a word, merges, start and end.
  static Vocabulary derive(std::string_view merges);
  /// From a tokenizer.json's lists, where no token marks the end of a word as CLIP's do. `source` is for messages.
  static Vocabulary from_lists(std::vector<TokenEntry> tokens,
                               std::span<const std::pair<std::string, std::string>> merges, std::string_view source);
  /// CLIP's own 49,408 tokens, built on first use.
  static std::shared_ptr<const Vocabulary> builtin();

  std::optional<int32_t> find(const std::string& token) const;
  /// One more than the largest id.
  int32_t size() const { return size_; }

  /// Appends the tokens of `word` to `ids`, in O(n log n). A byte that has no token becomes `unknown`, or is dropped.
  void encode(std::string_view word, std::optional<int32_t> unknown, std::vector<int32_t>& ids) const;

 private:
  struct Merge {
    int32_t rank;
    int32_t result;
  };

  explicit Vocabulary(size_t tokens) : ids_(tokens), merges_(tokens) {}
  void add(std::string token, int32_t id);
  /// Call once the tokens for single bytes have been added.
  void index_bytes(const char* end_of_word);
  const Merge* find_merge(int32_t left, int32_t right) const;

  std::unordered_map<std::string, int32_t> ids_;
  std::unordered_map<uint64_t, Merge> merges_;
  std::array<std::optional<int32_t>, 256> inner_bytes_, final_bytes_;
  int32_t size_ = 0;
};

}  // namespace tandem
