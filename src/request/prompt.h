// A1111's syntax in a prompt: (more), [less], (word:1.2), BREAK and <lora:name:0.8>. It knows no tokens.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "request/request.h"

namespace tandem {

/// Once every bracket has been counted in.
constexpr int kMaxPromptWeight = 100;

/// Text of one weight.
struct Phrase {
  std::string text;
  double weight = 1;
  /// A BREAK, which has no text: what follows starts a new window of the text encoders.
  bool is_break = false;

  bool operator==(const Phrase&) const = default;
};

/// As A1111 does, it lets an open bracket run to the end, and takes a stray closing one as text. A backslash makes a
/// bracket plain. A weight past the limit is an InputError.
std::vector<Phrase> parse_phrases(std::string_view text);

struct Prompt {
  std::vector<Phrase> phrases;
  std::vector<LoraUse> loras;
};

/// The same, after taking out each <lora:name>, <lora:name:scale> and <lora:name:text scale:UNet scale>.
Prompt parse_prompt(std::string_view text);

/// Those of its prompt, and then those that it lists.
std::vector<LoraUse> all_loras(const Request& request);

}  // namespace tandem
