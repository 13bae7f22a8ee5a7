#include "pipeline/prompt_tokens.h"

#include <cctype>

#include "base/error.h"
#include "base/text.h"

namespace tandem {
namespace {

/// ComfyUI's users write it before the word.
constexpr std::string_view kPrefix = "embedding:";

bool continues_a_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '-'; }

class Windows {
 public:
  Windows(const Tokenizer& tokenizer, const Embeddings& embeddings, size_t encoder)
      : tokenizer_(tokenizer), embeddings_(embeddings), encoder_(encoder) {}

  void add(const Phrase& phrase) {
    if (phrase.is_break) return close();
    const auto weight = static_cast<float>(phrase.weight);
    for (std::string_view text = phrase.text; !text.empty();) {
      const auto [at, embedding] = next_embedding(text);
      std::string_view before = text.substr(0, at);
      if (embedding != nullptr && to_lower(before).ends_with(kPrefix)) before.remove_suffix(kPrefix.size());
      for (const int32_t id : tokenizer_.encode(before)) {
        make_room(1);
        open_.push_back({id, weight});
      }
      if (embedding == nullptr) break;
      const std::span<const float> values = embedding->values.at(encoder_);
      const size_t width = values.size() / embedding->vectors;
      make_room(embedding->vectors);
      for (size_t i = 0; i < values.size(); i += width) open_.push_back({0, weight, values.subspan(i, width)});
      text.remove_prefix(at + embedding->word.size());
    }
  }

  std::vector<Token> finish(std::string_view what) {
    if (!open_.empty() || windows_ == 0) close();
    if (count_ > kMaxChunks * kChunkTokens) {
      throw InputError("the {} has {} tokens, and the limit is {}; shorten it", what, count_,
                       kMaxChunks * kChunkTokens);
    }
    if (windows_ > kMaxChunks) {
      throw InputError("the {} fills {} chunks of {} tokens, and the limit is {}; use BREAK less", what, windows_,
                       kChunkTokens, kMaxChunks);
    }
    return std::move(tokens_);
  }

 private:
  /// Of two that start at the same place, the longer.
  std::pair<size_t, const Embedding*> next_embedding(std::string_view text) const {
    std::pair<size_t, const Embedding*> next{text.size(), nullptr};
    for (const auto& embedding : embeddings_) {
      const size_t at = find_word(text, embedding->word);
      if (at < next.first || (at == next.first && embedding->word.size() > next.second->word.size())) {
        next = {at, embedding.get()};
      }
    }
    return next;
  }

  void make_room(int64_t tokens) {
    count_ += tokens;
    if (std::ssize(open_) + tokens > kChunkTokens) close();
  }

  void close() {
    if (++windows_ <= kMaxChunks) {
      tokens_.push_back({tokenizer_.start()});
      tokens_.insert(tokens_.end(), open_.begin(), open_.end());
      tokens_.push_back({tokenizer_.end()});
      tokens_.resize(windows_ * kWindowTokens, {tokenizer_.pad()});
    }
    open_.clear();
  }

  const Tokenizer& tokenizer_;
  const Embeddings& embeddings_;
  size_t encoder_;
  std::vector<Token> tokens_;
  std::vector<Token> open_;
  int64_t windows_ = 0;
  int64_t count_ = 0;
};

}  // namespace

size_t find_word(std::string_view text, std::string_view word) {
  const std::string all = to_lower(text);
  const std::string sought = to_lower(word);
  for (size_t at = all.find(sought); !word.empty() && at != std::string::npos; at = all.find(sought, at + 1)) {
    const bool starts = at == 0 || !continues_a_word(all[at - 1]) || !continues_a_word(word.front());
    if (starts && !(continues_a_word(all[at + word.size()]) && continues_a_word(word.back()))) return at;
  }
  return std::string_view::npos;
}

std::vector<Token> lay_out(std::span<const Phrase> phrases, const Tokenizer& tokenizer, const Embeddings& embeddings,
                           size_t encoder, std::string_view what) {
  Windows windows(tokenizer, embeddings, encoder);
  for (const Phrase& phrase : phrases) windows.add(phrase);
  return windows.finish(what);
}

}  // namespace tandem
