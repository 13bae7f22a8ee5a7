#include "text/prompt_tokens.h"

#include <cctype>

#include "base/error.h"
#include "base/text.h"

namespace tandem {
namespace {

/// ComfyUI's users write it before the word.
constexpr std::string_view kPrefix = "embedding:";

/// How far from its end a full chunk may be cut at a comma: A1111's comma_padding_backtrack.
constexpr int64_t kCommaBacktrack = 20;

bool continues_a_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '-'; }

class Chunks {
 public:
  Chunks(const Tokenizer& tokenizer, const Embeddings& embeddings, size_t encoder, bool literal)
      : tokenizer_(tokenizer),
        embeddings_(embeddings),
        encoder_(encoder),
        literal_(literal),
        comma_(tokenizer.encode(",").back()) {}

  void add(const Phrase& phrase) {
    if (phrase.is_break) return close();
    const auto weight = static_cast<float>(phrase.weight);
    for (std::string_view text = phrase.text; !text.empty();) {
      const auto [at, embedding] = next_embedding(text);
      std::string_view before = text.substr(0, at);
      if (embedding != nullptr && to_lower(before).ends_with(kPrefix)) before.remove_suffix(kPrefix.size());
      if (!literal_) refuse_missing_embedding(before);
      for (const int32_t id : tokenizer_.encode(before)) {
        if (id != comma_) cut_at_comma();
        make_room(1);
        open_.push_back({id, weight});
      }
      if (embedding == nullptr) break;
      const std::span<const float> values = embedding->values.at(encoder_);
      const size_t width = values.size() / embedding->vectors;
      cut_at_comma();
      make_room(embedding->vectors);
      for (size_t i = 0; i < values.size(); i += width) open_.push_back({0, weight, values.subspan(i, width)});
      text.remove_prefix(at + embedding->word.size());
    }
  }

  std::vector<Token> finish(std::string_view what) {
    if (!open_.empty() || chunks_ == 0) close();
    if (count_ > kMaxChunks * kChunkTokens) {
      throw InputError("the {} has {} tokens, and the limit is {}; shorten it", what, count_,
                       kMaxChunks * kChunkTokens);
    }
    if (chunks_ - comma_cuts_ > kMaxChunks) {
      throw InputError("the {} fills {} chunks of {} tokens, and the limit is {}; use BREAK less", what, chunks_,
                       kChunkTokens, kMaxChunks);
    }
    return std::move(tokens_);
  }

 private:
  /// Finds the first embedding's word in `text`. Of two that start at the same place, it takes the longer.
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

  static void refuse_missing_embedding(std::string_view text) {
    const size_t at = to_lower(text).find(kPrefix);
    const size_t name = at + kPrefix.size();
    if (at == std::string::npos || name == text.size() || !continues_a_word(text[name])) return;
    throw InputError("{}: there is no such embedding for this model; put it under --models-dir, or remove it",
                     quote(text.substr(at, text.find_first_of(", ", at) - at)));
  }

  /// Moves what follows a full chunk's last comma to the next chunk, so that a tag stays whole.
  void cut_at_comma() {
    if (literal_ || open_.size() < kChunkTokens) return;
    const auto is_comma = [&](const Token& token) { return token.id == comma_ && token.vector.empty(); };
    const auto comma = std::find_if(open_.rbegin(), open_.rbegin() + kCommaBacktrack, is_comma);
    if (comma == open_.rbegin() || comma == open_.rbegin() + kCommaBacktrack) return;
    std::vector<Token> moved(comma.base(), open_.end());
    open_.erase(comma.base(), open_.end());
    ++comma_cuts_;
    close();
    open_ = std::move(moved);
  }

  void make_room(int64_t tokens) {
    count_ += tokens;
    if (std::ssize(open_) + tokens > kChunkTokens) close();
  }

  void close() {
    if (++chunks_ - comma_cuts_ <= kMaxChunks && count_ <= (kMaxChunks + 1) * kChunkTokens) {
      tokens_.push_back({tokenizer_.start()});
      tokens_.insert(tokens_.end(), open_.begin(), open_.end());
      tokens_.push_back({tokenizer_.end()});
      tokens_.resize(chunks_ * kEncoderPositions, {tokenizer_.pad()});
    }
    open_.clear();
  }

  const Tokenizer& tokenizer_;
  const Embeddings& embeddings_;
  size_t encoder_;
  bool literal_;
  int32_t comma_;
  std::vector<Token> tokens_;
  std::vector<Token> open_;
  int64_t chunks_ = 0;
  /// Chunks that were cut at a comma do not count against kMaxChunks, so any prompt within the limit on tokens fits.
  int64_t comma_cuts_ = 0;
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

std::vector<Token> tokenize_prompt(std::span<const Phrase> phrases, const Tokenizer& tokenizer,
                                   const Embeddings& embeddings, size_t encoder, std::string_view what, bool literal) {
  Chunks chunks(tokenizer, embeddings, encoder, literal);
  for (const Phrase& phrase : phrases) chunks.add(phrase);
  return chunks.finish(what);
}

}  // namespace tandem
