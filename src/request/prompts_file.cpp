#include "request/prompts_file.h"

#include <algorithm>
#include <cctype>
#include <iterator>
#include <nlohmann/json.hpp>

#include "base/config.h"
#include "base/error.h"
#include "base/text.h"
#include "base/unicode.h"
#include "request/a1111/parameters.h"
#include "request/json.h"

namespace tandem {
namespace {

/// Room for both prompts with every byte escaped.
constexpr size_t kMaxJsonLineBytes = 16 * kMaxPromptBytes;

bool has_json_extension(std::string_view file_name) {
  const std::string name = to_lower(file_name);
  return name.ends_with(".jsonl") || name.ends_with(".ndjson") || name.ends_with(".json");
}

/// `{"key":` is meant as JSON even if it is broken further on, or has Python's quotes. `{red} car` is a prompt.
bool opens_like_json(std::string_view line) {
  if (!line.starts_with('{')) return false;
  line = trim(line.substr(1));
  if (!line.starts_with('"') && !line.starts_with('\'')) return false;
  const size_t key_end = line.find(line.front(), 1);
  return key_end != std::string_view::npos && trim(line.substr(key_end + 1)).starts_with(':');
}

/// "# note" and "## note" are comments. "#1 dad mug" is a prompt.
bool is_comment(std::string_view line) {
  const size_t end = std::min(line.find_first_not_of('#'), line.size());
  return end > 1 || (end == 1 && (line.size() == 1 || line[1] == ' ' || line[1] == '\t'));
}

/// A1111's files of prompts, kohya's and Midjourney's have options on the line, and people paste a picture's settings.
void refuse_settings(std::string_view line) {
  constexpr std::string_view kAdvice = R"(write the line as JSON, such as {"prompt": "a cat", "steps": 20})";
  for (size_t at = line.find("--"); at != std::string_view::npos; at = line.find("--", at + 1)) {
    const bool starts_a_word = at == 0 || line[at - 1] == ' ' || line[at - 1] == '\t';
    if (starts_a_word && at + 2 < line.size() && std::isalpha(static_cast<unsigned char>(line[at + 2])) != 0) {
      const std::string_view option = line.substr(at, line.find_first_of(" \t=", at) - at);
      throw Unsupported("{}: Tandem reads no options on a line; {}", quote(option), kAdvice);
    }
  }
  if (line.starts_with(kNegativePromptLabel) || !split_parameters(line).empty()) {
    throw Unsupported("{}: these are a picture's settings, and no prompt; {}", quote(line), kAdvice);
  }
}

Request read_line(std::string_view line, bool is_json, Request request) {
  if (!is_json) {
    if (!request.literal) refuse_settings(line);
    request.prompt = line;
    return request;
  }
  if (line.size() > kMaxJsonLineBytes) {
    throw InputError("{} bytes is too long for a line; shorten it to {}", line.size(), kMaxJsonLineBytes);
  }
  const auto given = set_fields(request, parse_json(line, "expected one object on each line"));
  if (!given.contains("prompt") && request.prompt.empty()) throw InputError(R"(no prompt; add "prompt": "...")");
  return request;
}

std::vector<Request> read_lines(std::string_view text, std::string_view file_name, const Request& defaults,
                                std::vector<std::string>* origins) {
  const bool all_json = has_json_extension(file_name);
  std::vector<Request> images;
  for (int64_t number = 1; !text.empty(); ++number) {
    const std::string_view line = take_line(text);
    if (line.empty() || is_comment(line)) continue;
    try {
      Request next = defaults;
      if (next.seed) *next.seed += images.size();
      const Request request = read_line(line, all_json || opens_like_json(line), std::move(next));
      if (!request.grid.empty()) throw InputError("a grid is of one prompt; give that by itself");
      if (images.size() + request.count > kMaxImages) {
        throw InputError("the file asks for more than {} images; split it", kMaxImages);
      }
      std::ranges::move(expand(request), std::back_inserter(images));
      if (origins != nullptr) origins->resize(images.size(), formatted("{}:{}", file_name, number));
    } catch (const InputError& error) {
      throw InputError("{}:{}: {}", file_name, number, error.what());
    }
  }
  if (images.empty()) throw InputError("{}: no prompts; write one on each line", file_name);
  return images;
}

}  // namespace

std::vector<Request> parse_prompts(std::string_view content, std::string_view file_name, const Request& defaults,
                                   std::vector<std::string>* origins) {
  return read_lines(utf8_of_text_file(content), file_name, defaults, origins);
}

}  // namespace tandem
