// A1111's syntax in a prompt: (more), [less], (word:1.2), BREAK and <lora:name:0.8>. It knows no tokens.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "request/request.h"

namespace tandem {

/// The limit on a phrase's weight, after all its brackets are multiplied together.
constexpr int kMaxPromptWeight = 100;

/// A letter, a digit, "_" or a part of any character beyond ASCII.
bool is_word_byte(char c);
/// `kind` is what stands before a tag's first colon, in lower case.
inline bool is_lora_tag(std::string_view kind) { return kind == "lora" || kind == "lyco"; }

/// Text of one weight.
struct Phrase {
  std::string text;
  double weight = 1;
  /// A BREAK, which has no text: what follows starts a new chunk of tokens.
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

/// The text, with spaces over each LoRA tag.
std::string blank_out_loras(std::string_view text);

/// The prompt as prose, in which only LoRA tags are not words.
std::string prose_of(const Request& request);

/// Makes the prompts literal, after moving the prompt's LoRA tags to the request's list.
void make_literal_but_for_loras(Request& request);

/// The prompt of the detailer's pass. `own` may be empty, and "[PROMPT]" in it stands for `usual`.
std::string detailer_prompt(std::string own, const std::string& usual);

/// The LoRAs tagged in the request's prompt, and then those in its list.
std::vector<LoraUse> all_loras(const Request& request);

}  // namespace tandem
