#include "request/prompt.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "request/values.h"

namespace tandem {
namespace {

constexpr double kEmphasis = 1.1;
constexpr std::string_view kBreak = "BREAK";

class PhraseReader {
 public:
  explicit PhraseReader(std::string_view text) : text_(text) {}

  std::vector<Phrase> read() {
    while (at_ < text_.size()) advance();
    while (!round_.empty()) close(round_, kEmphasis);
    while (!square_.empty()) close(square_, 1 / kEmphasis);
    return merged();
  }

 private:
  void advance() {
    const std::string_view rest = text_.substr(at_);
    const char c = text_[at_++];
    if (c == '\\') {
      if (rest.find_first_of("()[]\\", 1) == 1) phrases_.back().text += text_[at_++];
    } else if (c == '(' || c == '[') {
      (c == '(' ? round_ : square_).push_back(phrases_.size());
      phrases_.emplace_back();
    } else if (c == ')' && !round_.empty()) {
      close(round_, kEmphasis);
    } else if (c == ']' && !square_.empty()) {
      close(square_, 1 / kEmphasis);
    } else if (starts_with_break(rest)) {
      phrases_.insert(phrases_.end(), {{.is_break = true}, {}});
      at_ += kBreak.size() - 1;
    } else if (c != ':' || !close_with_weight(rest.substr(1))) {
      phrases_.back().text += c;
    }
  }

  bool starts_with_break(std::string_view rest) const {
    return rest.starts_with(kBreak) && (at_ == 1 || !is_word_byte(text_[at_ - 2])) &&
           (rest.size() == kBreak.size() || !is_word_byte(rest[kBreak.size()]));
  }

  bool close_with_weight(std::string_view rest) {
    const size_t end = rest.find_first_not_of("0123456789.+- \t\r\n");
    if (round_.empty() || end == std::string_view::npos || rest[end] != ')') return false;
    const std::optional<double> weight = as_number(rest.substr(0, end));
    if (!weight) return false;
    close(round_, *weight);
    at_ += end + 1;
    return true;
  }

  void close(std::vector<size_t>& open, double factor) {
    for (size_t i = open.back(); i < phrases_.size(); ++i) phrases_[i].weight *= factor;
    open.pop_back();
    phrases_.emplace_back();
  }

  /// Each phrase is tokenized by itself, so a word that brackets cut to no effect is joined again.
  std::vector<Phrase> merged() {
    std::vector<Phrase> kept;
    for (Phrase& phrase : phrases_) {
      if (phrase.is_break) {
        kept.push_back({.is_break = true});
      } else if (phrase.text.empty()) {
        continue;
      } else if (!(std::abs(phrase.weight) <= kMaxPromptWeight)) {
        throw InputError("the prompt gives {} a weight of {:.4g}, and the limit is {}; lower it, or use literal",
                         quote(phrase.text), phrase.weight, kMaxPromptWeight);
      } else if (!kept.empty() && !kept.back().is_break && kept.back().weight == phrase.weight) {
        kept.back().text += phrase.text;
      } else {
        kept.push_back(std::move(phrase));
      }
    }
    return kept;
  }

  std::string_view text_;
  size_t at_ = 0;
  std::vector<Phrase> phrases_ = {{}};
  std::vector<size_t> round_, square_;  // The first phrase of each open bracket.
};

/// `parts` are what stands between the colons of the tag.
LoraUse read_lora(std::span<const std::string_view> parts, std::string_view tag) {
  std::array<std::optional<double>, 2> scales;  // For the text encoders, then for the UNet.
  try {
    if (parts.size() > 2 + scales.size()) throw InputError("expected a name and at most two scales");
    for (size_t i = 2; i < parts.size(); ++i) {
      const auto sides = split(parts[i], '=');
      if (sides.size() > 2 || (sides.size() == 2 && sides[0] != "te" && sides[0] != "unet")) {
        throw InputError("expected te= or unet=");
      }
      const size_t which = sides.size() == 1 ? i - 2 : sides[0] == "te" ? 0 : 1;
      scales.at(which) = parse_number(sides.back(), -kMaxAdapterScale, kMaxAdapterScale);
    }
    const double text = scales[0].value_or(1);
    return {parse_name(parts[1]), scales[1].value_or(text), scales[1] ? std::optional(text) : std::nullopt};
  } catch (const InputError& reason) {
    throw InputError("the prompt's {}: {}", quote(tag), reason.what());
  }
}

/// Returns the rest of the text.
std::string take_loras(std::string_view text, std::vector<LoraUse>& loras, bool leaves_spaces = false) {
  std::string plain;
  for (size_t close = 0; (close = text.find('>')) != std::string_view::npos; text.remove_prefix(close + 1)) {
    const size_t open = std::min(text.rfind('<', close), close);
    const std::string_view tag = text.substr(open, close + 1 - open);
    const auto parts = split(tag.substr(1, tag.size() - 2), ':');
    const bool is_lora = parts.size() > 1 && is_lora_tag(to_lower(parts[0]));
    if (is_lora) loras.push_back(read_lora(parts, tag));
    plain += text.substr(0, is_lora ? open : close + 1);
    if (is_lora && leaves_spaces) plain.append(tag.size(), ' ');
  }
  return plain += text;
}

}  // namespace

bool is_word_byte(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c < 0; }

std::vector<Phrase> parse_phrases(std::string_view text) { return PhraseReader(text).read(); }

Prompt parse_prompt(std::string_view text) {
  Prompt prompt;
  prompt.phrases = parse_phrases(take_loras(text, prompt.loras));
  return prompt;
}

std::string blank_out_loras(std::string_view text) {
  std::vector<LoraUse> loras;
  return take_loras(text, loras, /*leaves_spaces=*/true);
}

std::string detailer_prompt(std::string own, const std::string& usual) {
  constexpr std::string_view kUsual = "[PROMPT]";
  if (const size_t at = own.find(kUsual); at != std::string::npos) own.replace(at, kUsual.size(), usual);
  return own.empty() ? usual : own;
}

std::string prose_of(const Request& request) {
  std::vector<LoraUse> loras;
  const std::string rest = request.literal ? "" : take_loras(request.prompt, loras);
  return loras.empty() ? request.prompt : std::string(trim(rest));
}

void make_literal_but_for_loras(Request& request) {
  request.prompt = std::string(trim(take_loras(request.prompt, request.loras)));
  request.literal = true;
}

std::vector<LoraUse> all_loras(const Request& request) {
  std::vector<LoraUse> all;
  if (!request.literal) take_loras(request.prompt, all);
  all.insert(all.end(), request.loras.begin(), request.loras.end());
  return all;
}

}  // namespace tandem
