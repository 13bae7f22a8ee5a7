#include "text/tokenizer_config.h"

#include <map>
#include <nlohmann/json.hpp>

#include "base/config.h"
#include "base/error.h"
#include "base/format.h"
#include "base/text.h"
#include "text/tokenizer_text.h"

namespace tandem {
using nlohmann::json;
namespace {

constexpr char kListed[] = "added_tokens_decoder";

using Tokens = std::map<std::string, AddedToken>;

/// The keys of a file that are not null.
json read_settings(const std::optional<std::string>& content, const std::string& source) {
  json settings = json::object();
  if (!content) return settings;
  Config config(*content, source);
  config.choice("tokenizer_class", {"CLIPTokenizer", "CLIPTokenizerFast"});
  config.choice("padding_side", {"right"});
  config.require("split_special_tokens", "false");
  const json all = parse_json(*content, source);
  for (const auto& [key, value] : all.items()) {
    if (config.has(key)) settings[key] = value;
  }
  return settings;
}

json merged_settings(const TokenizerFiles& files, std::string_view default_pad) {
  // A model with no files gets SDXL base's settings, and one with some gets transformers' defaults for the rest.
  const bool normalized = !files.vocab && !files.config && !files.special_tokens;
  const json start = {{"content", kStartOfText}, {"normalized", normalized}};
  const json end = {{"content", kEndOfText}, {"normalized", normalized}};
  json settings = {{"bos_token", start}, {"eos_token", end}, {"unk_token", end}, {"pad_token", default_pad}};
  settings.update(read_settings(files.config, files.folder + "/tokenizer_config.json"));
  if (!settings.contains(kListed)) {
    settings.update(read_settings(files.special_tokens, files.folder + "/special_tokens_map.json"));
  }
  return settings;
}

/// A token is declared as its text, or as an object with its "content" and flags.
AddedToken read_token(const json& declared, const std::string& source) {
  Config config((declared.is_string() ? json{{"content", declared}} : declared).dump(), source);
  config.require("single_word", "false");
  const std::string text = config.text("content", "");
  // Spaces never reach a token, which also leaves "lstrip" and "rstrip" with nothing to change.
  if (text.empty() || text.find_first_of(" \t\r\n") != std::string::npos) {
    config.refuse("content", "expected some text without spaces");
  }
  return {.text = text, .normalized = config.flag("normalized", !config.flag("special", true))};
}

Tokens read_listed(const json& listed, const std::string& source) {
  Tokens tokens;
  for (const auto& [key, declared] : listed.items()) {
    const auto id = parse_integer(key);
    if (!id || *id < 0 || *id > kMaxTokenId) {
      throw InputError("{}: {} is not an id: expected a whole number from 0 to {}", source, quote(key), kMaxTokenId);
    }
    AddedToken token = read_token(declared, source);
    token.id = static_cast<int32_t>(*id);
    tokens[token.text] = token;
  }
  return tokens;
}

}  // namespace

TokenizerConfig TokenizerConfig::read(const TokenizerFiles& files, std::string_view default_pad,
                                      const Vocabulary& vocabulary) {
  const json settings = merged_settings(files, default_pad);
  const Tokens listed =
      read_listed(settings.value(kListed, json::object()), formatted("{}: {}", files.folder, kListed));

  // Where a token is declared several times, the list's flags win, and otherwise the last one's.
  Tokens tokens = listed;
  const auto declare = [&](std::string_view key, const json& declared) {
    const std::string source = formatted("{}: {}", files.folder, key);
    AddedToken token = read_token(declared, source);
    if (listed.contains(token.text)) return listed.at(token.text).id;
    const auto id = vocabulary.find(token.text);
    if (!id) throw InputError("{} is {}, which is not in the vocabulary; name one that is", source, quote(token.text));
    token.id = *id;
    tokens[token.text] = token;
    return *id;
  };

  TokenizerConfig config;
  config.start = declare("bos_token", settings.at("bos_token"));
  config.end = declare("eos_token", settings.at("eos_token"));
  config.unknown = declare("unk_token", settings.at("unk_token"));
  config.pad = declare("pad_token", settings.at("pad_token"));
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    for (const json& declared : settings.value(key, json::array())) declare(key, declared);
  }
  for (auto& [text, token] : tokens) {
    if (token.normalized) token.text = normalize_text(text);
    config.added.push_back(std::move(token));
  }
  return config;
}

}  // namespace tandem
