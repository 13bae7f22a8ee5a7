#include "text/subword_tokenizer.h"

#include <map>
#include <set>
#include <variant>

#include "base/config.h"
#include "base/error.h"
#include "text/characters.h"
#include "text/embedded_vocabularies.h"
#include "text/text_steps.h"
#include "text/tokenizer_json.h"
#include "text/unigram.h"
#include "text/vocabulary.h"

namespace tandem {
using nlohmann::json;
namespace {

using Model = std::variant<Unigram, Vocabulary>;

/// Takes the tokens and scores out of `file`.
Model read_model(TokenizerJson& file, bool byte_level, const std::string& source) {
  Config config(file.settings.at("model").dump(), source + ": model");
  // Early files do not name the type.
  const bool is_unigram = !file.scores.empty();
  if (config.has("type") && (config.choice("type", {"Unigram", "BPE"}) == "Unigram") != is_unigram) {
    config.refuse("type", "its vocab has another model's form; download the file again");
  }
  if (byte_level == is_unigram) {
    config.refuse("type", "Tandem supports only BPE with the ByteLevel pre-tokenizer, and Unigram without it");
  }
  config.ignore({"type", "vocab"});
  if (is_unigram) {
    if (!config.has("unk_id")) config.refuse("unk_id", "expected the id of the unknown token");
    const auto unknown = static_cast<int32_t>(config.integer("unk_id", 0, 0, std::ssize(file.tokens) - 1));
    config.reject_unread();
    return Unigram(std::move(file.tokens), std::move(file.scores), unknown);
  }
  if (!config.has("merges")) config.refuse("merges", "expected a list");
  config.require("merges", "[]");
  config.require("dropout", "0");
  config.require("continuing_subword_prefix", R"("")");
  config.require("end_of_word_suffix", R"("")");
  config.ignore({"fuse_unk"});
  config.reject_unread();
  return Vocabulary::from_lists(std::move(file.tokens), file.merges, source);
}

}  // namespace

class SubwordTokenizer::Impl {
 public:
  Impl(TokenizerJson file, const std::string& source)
      : size_(std::ranges::max(file.tokens, {}, &TokenEntry::id).id + 1),
        steps_(file.settings, source),
        model_(read_model(file, steps_.byte_level(), source)) {
    read_added(file.settings.value("added_tokens", json::array()), source + ": added_tokens");
  }

  std::vector<int32_t> encode(std::string_view text) const {
    std::vector<int32_t> ids;
    for (size_t at = 0; at < text.size();) {
      const TokenEntry* longest = nullptr;
      added_.for_each_prefix(text.substr(at), [&](const TokenEntry& token) { longest = &token; });
      if (longest == nullptr) {
        ++at;
        continue;
      }
      const std::string_view before = text.substr(0, at);
      encode_plain(lstrip_.contains(longest->id) ? strip_right(before) : before, ids);
      ids.push_back(longest->id);
      text.remove_prefix(at + longest->text.size());
      if (rstrip_.contains(longest->id)) text = strip_left(text);
      at = 0;
    }
    encode_plain(text, ids);
    return ids;
  }

  std::optional<int32_t> id_of(std::string_view token) const {
    if (const auto id = added_.find(token)) return id;
    return std::visit([&](const auto& model) { return model.find(std::string(token)); }, model_);
  }

  int32_t size() const { return size_; }

 private:
  void read_added(const json& listed, const std::string& source) {
    if (!listed.is_array()) throw InputError("{}: expected a list, not {}", source, listed.type_name());
    std::map<std::string, int32_t> ids;
    for (const json& declared : listed) {
      Config config(declared.dump(), source);
      const std::string text = config.text("content", "");
      if (text.empty() || text.size() > kMaxTokenBytes) {
        config.refuse("content", formatted("expected text of 1 to {} bytes", kMaxTokenBytes));
      }
      // The tokenizers library numbers them in order, whatever the file says.
      const int32_t id = ids.try_emplace(text, id_of(text).value_or(size_)).first->second;
      if (config.integer("id", id, 0, kMaxTokenId) != id) {
        config.refuse("id", formatted("expected {} in this place; download the file again", id));
      }
      size_ = std::max(size_, id + 1);
      if (config.flag("lstrip", false)) lstrip_.insert(id);
      if (config.flag("rstrip", false)) rstrip_.insert(id);
      config.ignore({"special"});
      config.reject_unread();
    }
    std::vector<TokenEntry> tokens;
    for (const auto& [text, id] : ids) tokens.push_back({text, id});
    added_ = TokenTable(std::move(tokens));
  }

  void encode_plain(std::string_view text, std::vector<int32_t>& ids) const {
    for (const std::string& word : steps_.words(text)) {
      if (const auto* unigram = std::get_if<Unigram>(&model_)) {
        unigram->encode(word, ids);
      } else {
        std::get<Vocabulary>(model_).encode(word, /*unknown=*/std::nullopt, ids);
      }
    }
  }

  int32_t size_;
  TextSteps steps_;
  Model model_;
  TokenTable added_;
  /// The added tokens that swallow the white space before them, and after them.
  std::set<int32_t> lstrip_, rstrip_;
};

SubwordTokenizer::SubwordTokenizer(std::string_view tokenizer_json, const std::string& source)
    : impl_(std::make_shared<const Impl>(TokenizerJson(tokenizer_json, source), source)) {}

std::shared_ptr<const SubwordTokenizer> SubwordTokenizer::builtin(Subwords kind) {
  if (kind == Subwords::T5) {
    static const auto t5 = std::make_shared<const SubwordTokenizer>(embedded_t5_tokenizer_json(), "T5's tokenizer");
    return t5;
  }
  static const auto qwen =
      std::make_shared<const SubwordTokenizer>(embedded_qwen_tokenizer_json(), "Qwen3's tokenizer");
  return qwen;
}

std::vector<int32_t> SubwordTokenizer::encode(std::string_view text) const {
  require_utf8(text);
  return impl_->encode(text);
}

std::optional<int32_t> SubwordTokenizer::id_of(std::string_view token) const { return impl_->id_of(token); }

int32_t SubwordTokenizer::size() const { return impl_->size(); }

}  // namespace tandem
