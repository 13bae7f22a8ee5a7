// Shell completion. A shell's script only passes on the words typed so far, and the answer comes from the program's own
// help, so neither can fall behind the options.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tandem::cli {

/// What the scripts call, with the words after the program's name.
constexpr std::string_view kCompleteCommand = "__complete";

struct OptionHelp {
  /// With its dashes. Empty for a positional argument.
  std::string name;
  /// What stands for its value in help. Empty for a switch.
  std::string value_name;
  std::string text;
};

struct CommandHelp {
  /// Empty for the program itself.
  std::string name;
  std::vector<OptionHelp> options;
};

/// `shell` is bash, zsh or fish.
std::string_view completion_script(std::string_view shell);

/// What the last of `words` may become. Where there is nothing, the shell offers files.
std::vector<std::string> completions(std::span<const CommandHelp> commands, const std::vector<std::string>& words);

}  // namespace tandem::cli
