#include "text/unigram.h"

#include "text/characters.h"

namespace tandem {
namespace {

/// How far SentencePiece scores an unknown character below the rarest token.
constexpr double kUnknownPenalty = 10;

}  // namespace

Unigram::Unigram(std::vector<TokenEntry> tokens, std::vector<double> scores, int32_t unknown)
    : tokens_(std::move(tokens)),
      scores_(std::move(scores)),
      unknown_(unknown),
      unknown_score_(std::ranges::min(scores_) - kUnknownPenalty) {}

void Unigram::encode(std::string_view word, std::vector<int32_t>& ids) const {
  // Viterbi's algorithm: for each prefix of the word, the best score and the last token on the way to it.
  struct Path {
    double score = 0;
    int32_t id = 0;
    size_t bytes = 0;
  };
  std::vector<Path> best(word.size() + 1);
  for (size_t at = 0; at < word.size();) {
    const auto offer = [&](int32_t id, size_t bytes, double score) {
      const Path path{best[at].score + score, id, bytes};
      Path& rival = best[at + bytes];
      if (rival.bytes == 0 || path.score > rival.score) rival = path;
    };
    const size_t character_bytes = first_character(word.substr(at)).bytes;
    bool known = false;
    tokens_.for_each_prefix(word.substr(at), [&](const TokenEntry& token) {
      offer(token.id, token.text.size(), scores_[token.id]);
      known |= token.text.size() == character_bytes;
    });
    if (!known) offer(unknown_, character_bytes, unknown_score_);
    at += character_bytes;
  }

  std::vector<int32_t> backwards;
  for (size_t end = word.size(); end > 0; end -= best[end].bytes) {
    const bool fused = best[end].id == unknown_ && !backwards.empty() && backwards.back() == unknown_;
    if (!fused) backwards.push_back(best[end].id);
  }
  ids.insert(ids.end(), backwards.rbegin(), backwards.rend());
}

}  // namespace tandem
