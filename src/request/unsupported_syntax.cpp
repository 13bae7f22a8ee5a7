#include "request/unsupported_syntax.h"

#include <algorithm>
#include <cctype>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "request/a1111/parameters.h"
#include "request/prompt.h"
#include "request/values.h"

namespace tandem {
namespace {

constexpr size_t kNone = std::string_view::npos;

struct Syntax {
  std::string_view name;
  std::string_view text;
  /// Where to insert a backslash to escape it.
  size_t position = 0;
};

struct Bracket {
  char opener = 0;
  size_t start = 0;
  /// The last of each that stands directly inside it.
  size_t bar = kNone;
  size_t colon = kNone;
};

std::optional<Syntax> syntax_of(const Bracket& bracket, std::string_view prompt, size_t end) {
  const std::string_view text = prompt.substr(bracket.start, end + 1 - bracket.start);
  if (bracket.opener == '{' && bracket.bar != kNone) return Syntax{"wildcards", text, bracket.bar};
  if (bracket.opener == '{' && prompt.substr(0, bracket.start).ends_with('$')) {
    return Syntax{"variables", text, bracket.start};
  }
  if (bracket.opener == '(') {
    const std::string_view after = prompt.substr(end + 1, 3);
    const bool is_a_weight = after.starts_with("++") || after.starts_with("--") ||
                             (after.size() == 3 && after[1] == '.' && as_number(after));
    if (is_a_weight) return Syntax{"weights after a bracket, but (word:1.3)", text, end + 1};
  }
  if (bracket.opener != '[') return std::nullopt;
  if (bracket.bar != kNone) return Syntax{"alternation", text, bracket.bar};
  const bool ends_in_a_step =
      bracket.colon != kNone && as_number(prompt.substr(bracket.colon + 1, end - bracket.colon - 1));
  return ends_in_a_step ? std::optional(Syntax{"prompt editing", text, bracket.colon}) : std::nullopt;
}

/// <kind:arguments>
std::optional<Syntax> tag_at(std::string_view prompt, size_t start, bool is_negative) {
  size_t colon = start + 1;
  while (colon < prompt.size() && is_word_byte(prompt[colon])) ++colon;
  if (!prompt.substr(colon).starts_with(':') || std::isalpha(static_cast<unsigned char>(prompt[start + 1])) == 0) {
    return std::nullopt;
  }
  const size_t end = prompt.find_first_of("<>", colon);
  const std::string kind = to_lower(prompt.substr(start + 1, colon - start - 1));
  const bool is_closed = end != kNone && prompt[end] == '>';
  const std::string_view text = prompt.substr(start, is_closed ? end + 1 - start : end - start);
  if (is_lora_tag(kind) && !is_closed) return Syntax{"LoRA tags without their closing >", text, start};
  if (!is_closed || (is_lora_tag(kind) && !is_negative)) return std::nullopt;
  if (is_lora_tag(kind)) return Syntax{"LoRAs in a negative prompt", text, start};
  return Syntax{kind == "hypernet" ? "hypernetworks" : "tags but <lora:...>", text, start};
}

/// __folder/name__
std::optional<Syntax> wildcard_at(std::string_view prompt, size_t start) {
  constexpr std::string_view kMark = "__";
  if (!prompt.substr(start).starts_with(kMark) || (start > 0 && is_word_byte(prompt[start - 1]))) return std::nullopt;
  const size_t first = start + kMark.size();
  const size_t end = prompt.find(kMark, first);
  if (end == kNone || end == first) return std::nullopt;
  const auto is_in_a_path = [](char c) { return is_word_byte(c) || std::string_view("/*.- ").find(c) != kNone; };
  if (prompt[first] == ' ' || prompt[end - 1] == ' ') return std::nullopt;
  if (!std::ranges::all_of(prompt.substr(first, end - first), is_in_a_path)) return std::nullopt;
  return Syntax{"wildcards", prompt.substr(start, end + kMark.size() - start), first - 1};
}

/// What only the start of a word can be: Midjourney's options, NovelAI's weights, or a picture's pasted settings.
std::optional<Syntax> word_at(std::string_view prompt, size_t start) {
  const std::string_view rest = prompt.substr(start);
  const std::string_view word = rest.substr(0, rest.find_first_of(" \t\r\n"));
  if (word.size() > 2 && word.starts_with("--") && std::isalpha(static_cast<unsigned char>(word[2])) != 0) {
    return Syntax{"options in a prompt", word, start};
  }
  if (const size_t mark = word.find("::"); mark != kNone && as_number(word.substr(0, mark))) {
    return Syntax{"weights before ::, but (word:1.3)", word, start};
  }
  if (start > 0 && prompt[start - 1] == '\n' && rest.starts_with(kNegativePromptLabel)) {
    return Syntax{"way to read a picture's settings from a prompt", kNegativePromptLabel, start};
  }
  return std::nullopt;
}

std::optional<Syntax> find_syntax(std::string_view prompt, bool is_negative) {
  constexpr std::string_view kOpeners = "([{";
  constexpr std::string_view kClosers = ")]}";
  std::vector<Bracket> open;
  for (size_t at = 0; at < prompt.size(); ++at) {
    const char c = prompt[at];
    const bool starts_a_word = at == 0 || std::isspace(static_cast<unsigned char>(prompt[at - 1])) != 0;
    std::optional<Syntax> found = starts_a_word ? word_at(prompt, at) : std::nullopt;
    if (found) return found;
    if (c == ']' && open.size() > 1 && open.back().opener == '(' && open[open.size() - 2].opener == '[') {
      // A bracket that is never closed, as in a smiley, hides nothing from the one around it.
      const Bracket inner = open.back();
      open.pop_back();
      if (inner.bar != kNone) open.back().bar = inner.bar;
      if (inner.colon != kNone) open.back().colon = inner.colon;
    }
    if (c == '\\') {
      ++at;
    } else if (c == '<') {
      found = tag_at(prompt, at, is_negative);
    } else if (c == '_') {
      found = wildcard_at(prompt, at);
    } else if (kOpeners.find(c) != kNone) {
      open.push_back({c, at});
    } else if (open.empty()) {
      continue;
    } else if (c == '|') {
      open.back().bar = at;
    } else if (c == ':') {
      open.back().colon = at;
    } else if (c == kClosers[kOpeners.find(open.back().opener)]) {
      found = syntax_of(open.back(), prompt, at);
      open.pop_back();
    }
    if (found) return found;
  }
  return std::nullopt;
}

bool has_word(std::string_view text, std::string_view word) {
  for (size_t at = text.find(word); at != kNone; at = text.find(word, at + 1)) {
    const size_t end = at + word.size();
    if ((at == 0 || !is_word_byte(text[at - 1])) && (end == text.size() || !is_word_byte(text[end]))) return true;
  }
  return false;
}

void refuse(const std::optional<Syntax>& syntax, std::string_view where) {
  if (!syntax) return;
  throw Unsupported("the {}'s {}: Tandem has no {}; remove it, or use literal to draw it as words", where,
                    quote(syntax->text), syntax->name);
}

}  // namespace

void check_prompt_syntax(const Request& request) {
  if (request.literal) return;
  refuse(find_syntax(request.prompt, /*is_negative=*/false), "prompt");
  if (request.negative) refuse(find_syntax(*request.negative, /*is_negative=*/true), "negative prompt");
  if (request.follows_a1111() && has_word(request.prompt, "AND")) {
    throw Unsupported("the prompt's AND: Tandem has no composition of prompts; for the word, write it in lower case");
  }
  if (request.negative) parse_phrases(*request.negative);
  parse_prompt(request.prompt);
}

std::string escape_unsupported_syntax(std::string prompt, bool is_negative) {
  while (const std::optional<Syntax> syntax = find_syntax(prompt, is_negative)) prompt.insert(syntax->position, "\\");
  return prompt;
}

std::string without_comments(std::string_view prompt) {
  std::string kept;
  for (size_t mark = 0; (mark = prompt.find('#')) != kNone;) {
    kept += prompt.substr(0, mark);
    prompt.remove_prefix(std::min(prompt.find('\n', mark), prompt.size()));
  }
  return kept += prompt;
}

}  // namespace tandem
