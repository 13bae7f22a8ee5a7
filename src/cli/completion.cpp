#include "cli/completion.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace tandem::cli {
namespace {

using Words = std::vector<std::string>;

constexpr std::string_view kBash = R"(_tandem() {
  mapfile -t COMPREPLY < <("${1/#\~/$HOME}" __complete "${COMP_WORDS[@]:1:COMP_CWORD-1}" "$2" 2>/dev/null)
}
complete -o default -F _tandem tandem
)";

constexpr std::string_view kZsh = R"sh(#compdef tandem
_tandem() {
  local -a found
  compset -P '--*='
  found=(${(f)"$(${~words[1]} __complete "${(@)words[2,CURRENT-1]}" ${IPREFIX%=} "$PREFIX" 2>/dev/null)"})
  if (($#found)); then compadd -a found; else _files; fi
}
if [[ $funcstack[1] == _tandem ]]; then _tandem; else compdef _tandem tandem; fi
)sh";

constexpr std::string_view kFish = R"(function __tandem
  set -l words (commandline --current-process --tokenize --cut-at-cursor) (commandline --current-token --cut-at-cursor)
  $words[1] __complete $words[2..] 2>/dev/null | string match --entire ''
end
complete --command tandem --condition '__tandem >/dev/null' --no-files --arguments '(__tandem)'
)";

/// The words of "a (default), b or c", up to the end of the sentence. Nothing where an item is more than one word.
Words listed_in(std::string_view text) {
  std::string plain;
  int depth = 0;
  for (const char c : text.substr(0, std::min(text.find(". "), text.find("; ")))) {
    depth += c == '(' ? 1 : 0;
    if (depth == 0) plain += c;
    depth -= c == ')' ? 1 : 0;
  }
  if (const size_t last = plain.find(" or "); last != plain.npos) plain.replace(last, 3, ",");
  if (const size_t colon = plain.find(": "); colon != plain.npos) plain.erase(0, colon + 1);
  Words words;
  for (const std::string_view word : split(plain, ',')) {
    if (word.find(' ') != word.npos) return {};
    if (!word.empty()) words.emplace_back(word);
  }
  return words;
}

Words choices_of(const OptionHelp& option) {
  constexpr std::string_view kOneOf = "one of ";
  const std::string& value = option.value_name;
  if (value.find('|') != value.npos) {
    const auto parts = split(value, '|');
    return {parts.begin(), parts.end()};
  }
  if (const size_t list = to_lower(option.text).find(kOneOf); list != std::string::npos) {
    return listed_in(std::string_view(option.text).substr(list + kOneOf.size()));
  }
  return value == "TYPE" || value == "MODE" || value == "RULE" ? listed_in(option.text) : Words();
}

Words candidates(std::span<const CommandHelp> commands, Words words) {
  const bool wants_an_option = words.back().starts_with('-');
  words.pop_back();
  std::erase(words, "=");  // bash makes three words of --name=value.
  const auto command = std::ranges::find(commands, words.empty() ? "" : words.front(), &CommandHelp::name);
  if (command == commands.end()) return {};
  if (!words.empty()) {
    const auto before = std::ranges::find(command->options, words.back(), &OptionHelp::name);
    if (before != command->options.end() && !before->value_name.empty()) return choices_of(*before);
  }
  Words found;
  for (const OptionHelp& option : command->options) {
    if (wants_an_option) found.push_back(option.name);
    if (!wants_an_option && option.name.empty()) return choices_of(option);
  }
  for (const CommandHelp& other : commands) {
    if (words.empty()) found.push_back(other.name);
  }
  return found;
}

}  // namespace

std::string_view completion_script(std::string_view shell) {
  if (shell == "bash") return kBash;
  if (shell == "zsh") return kZsh;
  if (shell == "fish") return kFish;
  throw InputError("there is no completion for {}; expected bash, zsh or fish", quote(shell));
}

Words completions(std::span<const CommandHelp> commands, const Words& words) {
  Words found = candidates(commands, words);
  std::erase_if(found, [&](const std::string& word) { return word.empty() || !word.starts_with(words.back()); });
  return found;
}

}  // namespace tandem::cli
