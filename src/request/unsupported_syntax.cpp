#include "request/unsupported_syntax.h"

#include <algorithm>
#include <cctype>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "request/a1111/parameters.h"
#include "request/prompt.h"
#include "request/prompt_groups.h"
#include "request/values.h"

namespace tandem {
namespace {

constexpr size_t kNone = std::string_view::npos;

struct Syntax {
  std::string_view name;
  std::string_view text;
  /// Where to insert a backslash to escape it.
  size_t position = 0;
  bool is_supported = false;
};

std::optional<Syntax> syntax_of(const PromptGroup& group, std::string_view prompt) {
  const std::string_view text = group.text(prompt);
  if (group.opener == '{' && prompt.substr(0, group.open).ends_with('$')) return Syntax{"variables", text, group.open};
  if (group.is_choice() || group.is_alternation()) return Syntax{"", text, group.bars.back(), /*is_supported=*/true};
  if (group.is_edit(prompt)) {
    return Syntax{"prompt editing with more than two colons", text, group.colons.back(), group.colons.size() <= 2};
  }
  const std::string_view after = prompt.substr(group.close + 1, 3);
  const bool is_a_weight =
      after.starts_with("++") || after.starts_with("--") || (after.size() == 3 && after[1] == '.' && as_number(after));
  if (group.opener != '(' || !is_a_weight) return std::nullopt;
  return Syntax{"weights after a bracket, but (word:1.3)", text, group.close + 1};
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

std::optional<Syntax> find_syntax(std::string_view prompt, bool is_negative, bool even_if_supported = false) {
  for (size_t at = 0; at < prompt.size(); ++at) {
    const bool starts_a_word = at == 0 || std::isspace(static_cast<unsigned char>(prompt[at - 1])) != 0;
    std::optional<Syntax> found = starts_a_word ? word_at(prompt, at) : std::nullopt;
    if (!found && prompt[at] == '<') found = tag_at(prompt, at, is_negative);
    if (!found && even_if_supported && !wildcard_name_at(prompt, at).empty()) found = Syntax{.position = at + 1};
    if (found) return found;
    if (prompt[at] == '\\') ++at;
  }
  // A LoRA tag's colons divide nothing.
  const std::string words = even_if_supported ? std::string(prompt) : blank_out_loras(prompt);
  for (const PromptGroup& group : groups_in(words)) {
    const std::optional<Syntax> found = syntax_of(group, prompt);
    if (found && (even_if_supported || !found->is_supported)) return found;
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

std::string escape_later_syntax(std::string prompt, bool is_negative) {
  while (const std::optional<Syntax> syntax = find_syntax(prompt, is_negative, /*even_if_supported=*/true))
    prompt.insert(syntax->position, "\\");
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
