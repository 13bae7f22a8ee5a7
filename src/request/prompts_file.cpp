#include "request/prompts_file.h"

#include <algorithm>
#include <iterator>
#include <nlohmann/json.hpp>

#include "base/config.h"
#include "base/error.h"
#include "base/text.h"
#include "base/unicode.h"
#include "request/json.h"

namespace tandem {
namespace {

/// Room for both prompts with every byte escaped.
constexpr size_t kMaxJsonLineBytes = 16 * kMaxPromptBytes;

/// Takes the first line off `text`. It ends at LF, CRLF or CR.
std::string_view take_line(std::string_view& text) {
  std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(1, text.size()));
  // Files that were joined have a mark on later lines too.
  return trim(without_byte_order_mark(line));
}

bool has_json_extension(std::string_view file_name) {
  const std::string name = to_lower(file_name);
  return name.ends_with(".jsonl") || name.ends_with(".ndjson") || name.ends_with(".json");
}

/// `{"key":` is meant as JSON even if it is broken further on, or has Python's quotes. `{red|blue} car` is a prompt.
bool opens_like_json(std::string_view line) {
  if (!line.starts_with('{')) return false;
  line = trim(line.substr(1));
  if (!line.starts_with('"') && !line.starts_with('\'')) return false;
  const size_t key_end = line.find(line.front(), 1);
  return key_end != std::string_view::npos && trim(line.substr(key_end + 1)).starts_with(':');
}

Request read_line(std::string_view line, bool is_json, Request request) {
  if (!is_json) {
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
    if (line.empty()) continue;
    try {
      Request next = defaults;
      if (next.seed) *next.seed += images.size();
      const Request request = read_line(line, all_json || opens_like_json(line), std::move(next));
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
  const bool little = content.starts_with("\xff\xfe");
  if (little || content.starts_with("\xfe\xff")) {
    return read_lines(utf8_from_utf16(content, little ? std::endian::little : std::endian::big), file_name, defaults,
                      origins);
  }
  return read_lines(content, file_name, defaults, origins);
}

}  // namespace tandem
