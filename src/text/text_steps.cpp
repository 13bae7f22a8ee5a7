#include "text/text_steps.h"

#include <nlohmann/json.hpp>

#include "base/config.h"
#include "base/error.h"
#include "base/text.h"
#include "text/characters.h"
#include "text/charsmap.h"
#include "text/word_pattern.h"

namespace tandem {
using nlohmann::json;
namespace {

using Step = TextSteps::Step;
using Pieces = std::vector<std::string>;

/// SentencePiece's sign for a space.
constexpr std::string_view kMetaspace = "\u2581";

constexpr std::string_view kQwenPattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
/// The same for PCRE2, whose \s is not Unicode's white space.
constexpr std::string_view kQwenPatternInPcre2 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\p{White_Space}\p{L}\p{N}]+[\r\n]*|)"
    R"(\p{White_Space}*[\r\n]+|\p{White_Space}+(?!\P{White_Space})|\p{White_Space}+)";

/// A file's own pattern is never run: it is in Oniguruma's dialect, and could take exponential time.
void require_pattern(Config& config, std::string_view regex) {
  if (!config.has("pattern")) config.refuse("pattern", "expected a regular expression");
  config.require("pattern", json{{"Regex", regex}}.dump());
}

Step read_nfc(Config& /*config*/) {
  return [](std::string_view text) { return Pieces{to_nfc(text)}; };
}

Step read_precompiled(Config& config) {
  const Charsmap charsmap(config.text("precompiled_charsmap", ""), config.source());
  return [charsmap](std::string_view text) { return Pieces{charsmap.normalize(text)}; };
}

Step read_strip(Config& config) {
  const bool left = config.flag("strip_left", false);
  const bool right = config.flag("strip_right", false);
  return [left, right](std::string_view text) {
    if (left) text = strip_left(text);
    if (right) text = strip_right(text);
    return Pieces{std::string(text)};
  };
}

Step read_replace(Config& config) {
  require_pattern(config, " {2,}");
  return [content = config.choice("content", {" ", kMetaspace})](std::string_view text) {
    std::string replaced;
    for (size_t run = text.find("  "); run != std::string_view::npos; run = text.find("  ")) {
      replaced.append(text.substr(0, run)).append(content);
      text.remove_prefix(std::min(text.find_first_not_of(' ', run), text.size()));
    }
    return Pieces{replaced.append(text)};
  };
}

Step split_by(std::string_view regex) {
  return [pattern = WordPattern(regex)](std::string_view text) {
    const std::vector<std::string_view> words = pattern.find_all(text);
    return Pieces(words.begin(), words.end());
  };
}

Step read_whitespace_split(Config& /*config*/) { return split_by(R"(\P{White_Space}+)"); }

Step read_split(Config& config) {
  require_pattern(config, kQwenPattern);
  config.choice("behavior", {"Isolated"});
  // Every character is part of some match.
  return split_by(kQwenPatternInPcre2);
}

Step read_metaspace(Config& config) {
  config.choice("replacement", {kMetaspace});
  config.choice("prepend_scheme", {"always"});
  config.require("add_prefix_space", "true");
  config.require("split", "true");
  config.ignore({"str_rep"});
  return [](std::string_view text) {
    Pieces words;
    while (!text.empty()) {
      const bool is_space = text.starts_with(' ') || text.starts_with(kMetaspace);
      if (is_space || words.empty()) words.emplace_back(kMetaspace);
      const size_t bytes = first_character(text).bytes;
      if (!is_space) words.back() += text.substr(0, bytes);
      text.remove_prefix(bytes);
    }
    return words;
  };
}

/// It leaves the words as they are, because `Vocabulary` knows how the file spells each byte.
Step read_byte_level(Config& config) {
  if (config.flag("use_regex", true)) config.refuse("use_regex", "Tandem supports only false");
  config.ignore({"trim_offsets"});
  return [](std::string_view text) { return Pieces{std::string(text)}; };
}

struct StepType {
  std::string_view name;
  Step (*read)(Config&);
};

constexpr StepType kNormalizers[] = {
    {"NFC", read_nfc}, {"Precompiled", read_precompiled}, {"Strip", read_strip}, {"Replace", read_replace}};
constexpr StepType kPreTokenizers[] = {{"WhitespaceSplit", read_whitespace_split},
                                       {"Split", read_split},
                                       {"Metaspace", read_metaspace},
                                       {"ByteLevel", read_byte_level}};

/// The members of a Sequence, which are under `list`, or else the one step, or none.
json members_of(const json& part, const char* list) {
  if (part.is_null()) return json::array();
  const bool is_sequence = part.contains("type") && part["type"] == "Sequence" && part.contains(list);
  return is_sequence && part[list].is_array() ? part[list] : json::array({part});
}

/// Appends to `steps`, and returns the names of their types.
std::vector<std::string> read_steps(const json& members, std::span<const StepType> types, const std::string& source,
                                    std::vector<Step>& steps) {
  std::vector<std::string> names;
  for (const json& member : members) {
    Config config(member.dump(), source);
    const std::string name = config.text("type", "");
    const auto type = std::ranges::find(types, name, &StepType::name);
    if (type == types.end()) {
      std::vector<std::string_view> known;
      for (const StepType& each : types) known.push_back(each.name);
      config.refuse("type", "Tandem supports only " + join(known));
    }
    // Steps that repeat could make the text grow without bound.
    if (std::ranges::count(names, name) > 0) config.refuse("type", "Tandem supports only one step of each type");
    steps.push_back(type->read(config));
    config.reject_unread();
    names.push_back(name);
  }
  return names;
}

}  // namespace

TextSteps::TextSteps(const json& settings, const std::string& source) {
  read_steps(members_of(settings.value("normalizer", json()), "normalizers"), kNormalizers, source + ": normalizer",
             steps_);
  const std::vector<std::string> names =
      read_steps(members_of(settings.value("pre_tokenizer", json()), "pretokenizers"), kPreTokenizers,
                 source + ": pre_tokenizer", steps_);
  byte_level_ = std::ranges::count(names, "ByteLevel") > 0;
  if (byte_level_ && names.back() != "ByteLevel") {
    throw InputError("{}: pre_tokenizer: {} follows ByteLevel, which Tandem supports only last", source, names.back());
  }
}

std::vector<std::string> TextSteps::words(std::string_view text) const {
  Pieces pieces{std::string(text)};
  for (const Step& step : steps_) {
    Pieces next;
    for (const std::string& piece : pieces) {
      if (!piece.empty()) std::ranges::move(step(piece), std::back_inserter(next));
    }
    pieces = std::move(next);
  }
  return pieces;
}

}  // namespace tandem
