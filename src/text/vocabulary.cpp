#include "text/vocabulary.h"

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>
#include <queue>
#include <utility>

#include "base/config.h"
#include "base/error.h"
#include "base/format.h"
#include "base/text.h"
#include "base/unicode.h"
#include "text/embedded_vocabularies.h"

namespace tandem {
namespace {

constexpr char kEndOfWord[] = "</w>";

/// How the files spell each byte: a printable one as its Latin-1 character, and the others, in order, from U+0100 on.
std::array<std::string, 256> byte_spellings() {
  std::array<std::string, 256> spellings;
  int next_substitute = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    const int code = printable ? byte : next_substitute++;
    spellings[byte] = code < 0x80
                          ? std::string{static_cast<char>(code)}
                          : std::string{static_cast<char>(0xc0 | code >> 6), static_cast<char>(0x80 | (code & 0x3f))};
  }
  return spellings;
}

template <class Visit>
void for_each_merge(std::string_view text, std::string_view source, Visit visit) {
  text = without_byte_order_mark(text);
  int64_t number = 0;
  bool any = false;
  for (const std::string_view line : split(text, '\n')) {
    ++number;
    if (line.empty() || line.starts_with("#version")) continue;
    if (std::ranges::count(line, ' ') != 1) {
      throw InputError("{}:{}: expected two tokens, not {}; download the file again", source, number, quote(line));
    }
    const size_t space = line.find(' ');
    visit(std::string(line.substr(0, space)), std::string(line.substr(space + 1)));
    any = true;
  }
  if (!any) throw InputError("{}: no merges; download the file again", source);
}

uint64_t pair_key(int32_t left, int32_t right) { return static_cast<uint64_t>(left) << 32 | right; }

}  // namespace

Vocabulary Vocabulary::read(std::string_view vocab, std::string_view merges, std::string_view folder) {
  const std::string vocab_source = formatted("{}/vocab.json", folder);
  const nlohmann::json tokens = parse_json(vocab, vocab_source);
  if (!tokens.is_object()) throw InputError("{}: expected a JSON object, not {}", vocab_source, tokens.type_name());
  Vocabulary vocabulary(tokens.size());
  for (const auto& [token, id] : tokens.items()) {
    if (!id.is_number_unsigned() || id > kMaxTokenId) {
      throw InputError("{}: the id of {} is {}: expected a whole number from 0 to {}", vocab_source, quote(token),
                       quote(id.dump()), kMaxTokenId);
    }
    vocabulary.add(token, id.get<int32_t>());
  }
  vocabulary.index_bytes(kEndOfWord);

  const std::string merges_source = formatted("{}/merges.txt", folder);
  const auto id_of = [&](const std::string& token) {
    if (const auto id = vocabulary.find(token)) return *id;
    throw InputError("{}: {} is not in vocab.json; take both files from one model", merges_source, quote(token));
  };
  int32_t rank = 0;
  for_each_merge(merges, merges_source, [&](const std::string& left, const std::string& right) {
    vocabulary.merges_[pair_key(id_of(left), id_of(right))] = {rank++, id_of(left + right)};
  });
  return vocabulary;
}

Vocabulary Vocabulary::derive(std::string_view merges) {
  auto bytes = byte_spellings();
  std::ranges::sort(bytes);
  Vocabulary vocabulary(2 * bytes.size() + std::ranges::count(merges, '\n') + 2);
  const auto append = [&](std::string token) { vocabulary.add(std::move(token), vocabulary.size()); };
  for (const std::string& byte : bytes) append(byte);
  for (const std::string& byte : bytes) append(byte + kEndOfWord);
  vocabulary.index_bytes(kEndOfWord);

  for_each_merge(merges, "CLIP's merges", [&](const std::string& left, const std::string& right) {
    // Only the order of ranks matters, so the new token's id serves as one.
    const int32_t id = vocabulary.size();
    vocabulary.merges_[pair_key(vocabulary.ids_.at(left), vocabulary.ids_.at(right))] = {id, id};
    append(left + right);
  });
  append(std::string(kStartOfText));
  append(std::string(kEndOfText));
  return vocabulary;
}

Vocabulary Vocabulary::from_lists(std::vector<TokenEntry> tokens,
                                  std::span<const std::pair<std::string, std::string>> merges,
                                  std::string_view source) {
  Vocabulary vocabulary(tokens.size());
  for (TokenEntry& token : tokens) vocabulary.add(std::move(token.text), token.id);
  vocabulary.index_bytes("");

  const auto id_of = [&](const std::string& token) {
    if (const auto id = vocabulary.find(token)) return *id;
    throw InputError("{}: a merge needs {}, which is not in model.vocab; download the file again", source,
                     quote(token));
  };
  int32_t rank = 0;
  for (const auto& [left, right] : merges) {
    vocabulary.merges_[pair_key(id_of(left), id_of(right))] = {rank++, id_of(left + right)};
  }
  return vocabulary;
}

std::shared_ptr<const Vocabulary> Vocabulary::builtin() {
  static const auto vocabulary = std::make_shared<const Vocabulary>(derive(embedded_clip_merges()));
  return vocabulary;
}

void Vocabulary::add(std::string token, int32_t id) {
  ids_.emplace(std::move(token), id);
  size_ = std::max(size_, id + 1);
}

void Vocabulary::index_bytes(const char* end_of_word) {
  const auto spellings = byte_spellings();
  for (size_t byte = 0; byte < spellings.size(); ++byte) {
    inner_bytes_[byte] = find(spellings[byte]);
    final_bytes_[byte] = find(spellings[byte] + end_of_word);
  }
}

std::optional<int32_t> Vocabulary::find(const std::string& token) const {
  const auto found = ids_.find(token);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

const Vocabulary::Merge* Vocabulary::find_merge(int32_t left, int32_t right) const {
  const auto found = merges_.find(pair_key(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

void Vocabulary::encode(std::string_view word, std::optional<int32_t> unknown, std::vector<int32_t>& ids) const {
  // A linked list with a symbol for each byte. A merge grows the left symbol and unlinks the right one.
  constexpr int kNone = -1;
  struct Symbol {
    int32_t id;
    int previous, next;
  };
  std::vector<Symbol> symbols;
  int length = 0;
  for (size_t i = 0; i < word.size(); ++i) {
    const auto id = (i + 1 == word.size() ? final_bytes_ : inner_bytes_)[static_cast<uint8_t>(word[i])];
    if (!id && !unknown) continue;
    symbols.push_back({id ? *id : *unknown, length - 1, length + 1});
    ++length;
  }
  if (symbols.empty()) return;
  symbols.back().next = kNone;
  const auto merge_at = [&](int at) -> const Merge* {
    if (at == kNone || symbols[at].next == kNone) return nullptr;
    return find_merge(symbols[at].id, symbols[symbols[at].next].id);
  };

  // The lowest rank goes first, and the leftmost among equals. An entry is stale once either of its symbols changes.
  using Candidate = std::pair<int32_t, int>;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto offer = [&](int at) {
    if (const Merge* merge = merge_at(at)) candidates.emplace(merge->rank, at);
  };
  for (int i = 0; i < length; ++i) offer(i);
  while (!candidates.empty()) {
    const auto [rank, at] = candidates.top();
    candidates.pop();
    const Merge* merge = merge_at(at);
    if (merge == nullptr || merge->rank != rank) continue;
    Symbol& symbol = symbols[at];
    symbol.id = merge->result;
    symbol.next = std::exchange(symbols[symbol.next].next, kNone);
    if (symbol.next != kNone) symbols[symbol.next].previous = at;
    offer(symbol.previous);
    offer(at);
  }
  for (int at = 0; at != kNone; at = symbols[at].next) ids.push_back(symbols[at].id);
}

}  // namespace tandem
