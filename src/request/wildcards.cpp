#include "request/wildcards.h"

#include <algorithm>
#include <random>

#include "base/error.h"
#include "base/text.h"
#include "base/unicode.h"
#include "request/prompt_groups.h"
#include "request/values.h"

namespace tandem {
namespace {

class Expander {
 public:
  Expander(uint64_t seed, const FindWildcard& find) : random_(seed), find_(find) {}

  std::string expand(std::string_view prompt) {
    append(prompt, 0);
    return parse_prose(result_);
  }
  bool has_chosen() const { return choices_ > 0; }

 private:
  void append(std::string_view text, int depth) {
    const std::vector<PromptGroup> groups = groups_in(text);
    for (size_t at = 0; at < text.size(); ++at) {
      const auto group = std::ranges::lower_bound(groups, at, {}, &PromptGroup::open);
      if (group != groups.end() && group->open == at && group->is_choice()) {
        append_chosen(group->text(text), options_of(*group, text), depth);
        at = group->close;
      } else if (const std::string_view name = wildcard_name_at(text, at); !name.empty()) {
        const std::string_view whole = text.substr(at, name.size() + 4);
        append_chosen(whole, find_(std::string(name)), depth);
        at += whole.size() - 1;
      } else {
        if (text[at] == '\\' && at + 1 < text.size()) result_ += text[at++];
        result_ += text[at];
      }
      if (result_.size() > kMaxPromptBytes)
        throw InputError("its wildcards make it longer than {} bytes", kMaxPromptBytes);
    }
  }

  template <class Options>
  void append_chosen(std::string_view wildcard, const Options& options, int depth) {
    if (depth == kMaxWildcardDepth) {
      throw InputError("{} is nested more than {} deep; does a wildcard name itself?", quote(wildcard), depth);
    }
    if (++choices_ > kMaxWildcardChoices)
      throw InputError("its wildcards make more than {} choices", kMaxWildcardChoices);
    append(options[random_() % options.size()], depth + 1);
  }

  static std::vector<std::string_view> options_of(const PromptGroup& group, std::string_view text) {
    std::vector<std::string_view> options;
    for (const auto& [begin, end] : group.parts(group.bars)) {
      const std::string_view option = options.emplace_back(text.substr(begin, end - begin));
      const size_t mark = std::min(option.find("::"), option.find("$$"));
      if (mark != std::string_view::npos && option.find_first_not_of("0123456789.-~!@ ") == mark) {
        throw Unsupported("{}: Tandem has no choices with weights or of several at once", quote(group.text(text)));
      }
    }
    return options;
  }

  /// Its numbers are the same in every standard library.
  std::mt19937_64 random_;
  const FindWildcard& find_;
  std::string result_;
  int choices_ = 0;
};

}  // namespace

bool expand_wildcards(Request& request, const FindWildcard& find) {
  if (request.literal) return false;
  bool has_any = false;
  const auto expand = [&](std::string& prompt, std::string_view what, uint64_t seed) {
    try {
      Expander expander(seed, find);
      prompt = expander.expand(prompt);
      has_any |= expander.has_chosen();
    } catch (const Unsupported&) {
      throw;
    } catch (const InputError& reason) {
      throw InputError("the {}: {}", what, reason.what());
    }
  };
  const uint64_t seed = request.seed.value_or(0);
  expand(request.prompt, "prompt", seed);
  expand(request.detailer_prompt, "detailer's prompt", seed);
  if (request.negative) expand(*request.negative, "negative prompt", ~seed);
  expand(request.detailer_negative, "detailer's negative prompt", ~seed);
  return has_any;
}

std::vector<std::string> parse_wildcard_file(std::string_view content, std::string_view name) {
  const std::string text = utf8_of_text_file(content);
  std::vector<std::string> lines;
  int64_t number = 1;
  for (std::string_view rest = text; !rest.empty(); ++number) {
    const std::string_view line = take_line(rest);
    if (!is_utf8(line)) throw InputError("{}:{}: it is not valid UTF-8; save the file as UTF-8 text", name, number);
    if (!line.empty() && !line.starts_with('#')) lines.emplace_back(line);
  }
  if (lines.empty()) throw InputError("{} has nothing to choose from; write a choice on each line", name);
  return lines;
}

}  // namespace tandem
