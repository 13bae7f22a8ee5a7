#include "text/tokenizer.h"

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "text/tokenizer_config.h"
#include "text/tokenizer_text.h"
#include "text/vocabulary.h"

namespace tandem {
namespace {

std::shared_ptr<const Vocabulary> vocabulary_of(const TokenizerFiles& files) {
  if (!files.vocab && !files.merges) return Vocabulary::builtin();
  if (!files.vocab || !files.merges) {
    throw InputError("{}: {} is missing; add it, or remove {} to use CLIP's own vocabulary", files.folder,
                     files.vocab ? "merges.txt" : "vocab.json", files.vocab ? "vocab.json" : "merges.txt");
  }
  return std::make_shared<const Vocabulary>(Vocabulary::read(*files.vocab, *files.merges, files.folder));
}

/// Goes through `text`, appending the id of each added token of one kind and calling `between` on the rest.
void take_added(std::string_view text, const std::vector<AddedToken>& added, bool normalized, std::vector<int32_t>& ids,
                const std::function<void(std::string_view)>& between) {
  size_t done = 0;
  for (size_t at = 0; at < text.size();) {
    const auto found = std::ranges::find_if(added, [&](const AddedToken& token) {
      return token.normalized == normalized && text.substr(at).starts_with(token.text);
    });
    if (found == added.end()) {
      ++at;
      continue;
    }
    between(text.substr(done, at - done));
    ids.push_back(found->id);
    done = at += found->text.size();
  }
  between(text.substr(done));
}

}  // namespace

Tokenizer::Tokenizer(const TokenizerFiles& files, std::string_view default_pad) : vocabulary_(vocabulary_of(files)) {
  TokenizerConfig config = TokenizerConfig::read(files, default_pad, *vocabulary_);
  added_ = std::move(config.added);
  // Of two that start at the same place, the longer is taken.
  std::ranges::stable_sort(added_, std::greater(), [](const AddedToken& token) { return token.text.size(); });
  start_ = config.start;
  end_ = config.end;
  pad_ = config.pad;
  unknown_ = config.unknown;
  size_ = std::max(vocabulary_->size(), std::ranges::max(added_, {}, &AddedToken::id).id + 1);
}

std::vector<int32_t> Tokenizer::encode(std::string_view text) const {
  std::vector<int32_t> ids;
  take_added(text, added_, /*normalized=*/false, ids, [&](std::string_view typed) {
    take_added(normalize_text(typed), added_, /*normalized=*/true, ids, [&](std::string_view plain) {
      for (const std::string_view word : split_words(plain)) vocabulary_->encode(word, unknown_, ids);
    });
  });
  return ids;
}

}  // namespace tandem
