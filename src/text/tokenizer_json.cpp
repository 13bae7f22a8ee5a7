#include "text/tokenizer_json.h"

#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "text/vocabulary.h"

namespace tandem {
using nlohmann::json;
namespace {

/// The tokenizers library reads a number as its digits over a power of ten, which can be one bit off. That bit
/// decides between cuts that would tie, such as those of "-------".
double as_tokenizers_reads(double number) {
  char buffer[32];
  const char* end = std::to_chars(buffer, std::end(buffer), std::abs(number), std::chars_format::scientific).ptr;
  const std::string_view text(buffer, end);
  const size_t mark = text.find('e');
  std::string digits(text.substr(0, mark));
  std::erase(digits, '.');
  const int decimals = static_cast<int>(digits.size()) - 1 - std::stoi(std::string(text.substr(mark + 1)));
  if (decimals <= 0) return number;
  return std::copysign(static_cast<double>(std::stoull(digits)) / std::pow(10.0, decimals), number);
}

/// Builds the document, but moves each token and merge out of it as soon as it is complete. Building them all and
/// freeing them again would be most of the time that Qwen3's file takes to load.
class Reader final : public json::json_sax_t {
 public:
  Reader(TokenizerJson& file, std::string_view source) : file_(file), source_(source) {}

  bool null() override { return scalar(nullptr); }
  bool boolean(bool value) override { return scalar(value); }
  bool number_integer(int64_t value) override { return scalar(value); }
  bool number_unsigned(uint64_t value) override { return scalar(value); }
  bool number_float(double value, const std::string& /*text*/) override { return scalar(value); }
  bool string(std::string& value) override { return scalar(value); }
  bool binary(json::binary_t& value) override { return scalar(value); }
  bool start_object(size_t /*size*/) override { return open(json::object()); }
  bool start_array(size_t /*size*/) override { return open(json::array()); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(std::string& name) override {
    open_.back().key = name;
    return true;
  }

  bool parse_error(size_t /*at*/, const std::string& /*token*/, const json::exception& error) override {
    const std::string_view what = error.what();
    const std::string_view reason = what.substr(what.find("] ") + 2);
    constexpr size_t kMaxReasonBytes = 200;
    throw InputError("{}: not valid JSON: {}; download the file again", source_,
                     reason.substr(0, std::min(reason.find("; last read"), kMaxReasonBytes)));
  }

 private:
  struct Container {
    json value;
    /// In an object, that of the member being read.
    std::string key;
  };

  bool open(json empty) {
    constexpr size_t kMaxDepth = 64;
    if (open_.size() == kMaxDepth) throw InputError("{}: JSON nested more than {} deep", source_, kMaxDepth);
    open_.push_back({std::move(empty)});
    return true;
  }

  bool close() {
    json value = std::move(open_.back().value);
    open_.pop_back();
    store(std::move(value));
    return true;
  }

  bool scalar(json value) {
    store(std::move(value));
    return true;
  }

  bool is_inside_model(std::string_view list) const {
    return open_.size() == 3 && open_[0].key == "model" && open_[1].key == list;
  }

  void store(json value) {
    if (open_.empty()) {
      file_.settings = std::move(value);
      return;
    }
    Container& parent = open_.back();
    if (is_inside_model("merges")) return add_merge(value);
    if (is_inside_model("vocab")) return parent.value.is_array() ? add_scored(value) : add_numbered(parent.key, value);
    (parent.value.is_array() ? parent.value.emplace_back() : parent.value[parent.key]) = std::move(value);
  }

  static bool is_pair(const json& item) { return item.is_array() && item.size() == 2 && item[0].is_string(); }

  void add_merge(const json& item) {
    if (is_pair(item) && item[1].is_string()) {
      file_.merges.emplace_back(item[0].get<std::string>(), item[1].get<std::string>());
      return;
    }
    // Before version 0.20, the library wrote a merge as one string.
    const std::string line = item.is_string() ? item.get<std::string>() : "";
    if (line.starts_with("#version")) return;
    if (std::ranges::count(line, ' ') != 1) refuse("merges", item, "two tokens");
    const size_t space = line.find(' ');
    file_.merges.emplace_back(line.substr(0, space), line.substr(space + 1));
  }

  void add_scored(const json& item) {
    if (!is_pair(item) || !item[1].is_number()) refuse("vocab", item, "a token and its score");
    file_.tokens.push_back({item[0].get<std::string>(), static_cast<int32_t>(file_.tokens.size())});
    file_.scores.push_back(as_tokenizers_reads(item[1].get<double>()));
  }

  void add_numbered(const std::string& token, const json& id) {
    if (!id.is_number_unsigned() || id.get<uint64_t>() > kMaxTokenId) refuse("vocab", {{token, id}}, "an id");
    file_.tokens.push_back({token, id.get<int32_t>()});
  }

  [[noreturn]] void refuse(std::string_view list, const json& item, std::string_view expected) const {
    throw InputError("{}: model.{} has {}: expected {}; download the file again", source_, list, quote(item.dump()),
                     expected);
  }

  TokenizerJson& file_;
  std::string_view source_;
  std::vector<Container> open_;
};

}  // namespace

TokenizerJson::TokenizerJson(std::string_view text, const std::string& source) {
  if (text.size() > kMaxTokenizerJsonBytes) {
    throw InputError("{}: has {}, and the limit is {}; use the model's own tokenizer.json", source,
                     format_bytes(std::ssize(text)), format_bytes(kMaxTokenizerJsonBytes));
  }
  Reader reader(*this, source);
  json::sax_parse(text, &reader);
  if (tokens.empty()) throw InputError("{}: no tokens in model.vocab; use the model's own tokenizer.json", source);
  if (!scores.empty() && scores.size() != tokens.size()) {
    throw InputError("{}: model.vocab is there twice; download the file again", source);
  }
  for (const TokenEntry& token : tokens) {
    if (token.text.size() > kMaxTokenBytes) {
      throw InputError("{}: the token {} has {} bytes, and the limit is {}; use the model's own tokenizer.json", source,
                       quote(token.text), token.text.size(), kMaxTokenBytes);
    }
    if (token.id >= std::ssize(tokens)) {
      throw InputError("{}: the id of {} is {}, but there are only {} tokens; download the file again", source,
                       quote(token.text), token.id, tokens.size());
    }
  }
}

}  // namespace tandem
