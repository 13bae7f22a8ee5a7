// A search text has a line for each value: the field, a tab, and the value. A number has a second tab before it.
#include "jobs/queue/search.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>

#include "base/handle.h"
#include "base/text.h"
#include "base/unicode.h"

namespace tandem {
namespace {

void free_bytes(utf8proc_uint8_t* bytes) { std::free(bytes); }

/// Without letter case or variant forms, and with one space for each run of white space.
std::string folded(std::string_view text) {
  constexpr int kOptions = UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD;
  Handle<utf8proc_uint8_t*, free_bytes> mapped;
  const utf8proc_ssize_t size = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                                             mapped.out(), static_cast<utf8proc_option_t>(kOptions));
  if (size >= 0) text = {reinterpret_cast<const char*>(mapped.get()), static_cast<size_t>(size)};
  std::string result;
  for (const char letter : text) {
    if (static_cast<unsigned char>(letter) > ' ') {
      result += letter;
    } else if (!result.ends_with(' ')) {
      result += ' ';
    }
  }
  return result;
}

std::string line_of(std::string_view field, const Json& value) {
  if (value.is_string()) return formatted("{}\t{}\n", field, folded(value.get_ref<const std::string&>()));
  // JSON would write 5.0, which no one types.
  return formatted("{}\t\t{}\n", field, value.is_number_float() ? formatted("{}", value.get<double>()) : value.dump());
}

bool line_has(std::string_view line, std::string_view term) {
  const std::string_view field = line.substr(0, line.find('\t'));
  const std::string_view value = line.substr(field.size() + 1);
  if (term.starts_with(field) && term.substr(field.size()).starts_with(':')) {
    const std::string_view wanted = term.substr(field.size() + 1);
    if (value.starts_with('\t') ? value.substr(1) == wanted : value.find(wanted) != std::string_view::npos) return true;
  }
  return field != "negative" && value.find(term) != std::string_view::npos;
}

bool text_has(std::string_view text, std::string_view term) {
  for (size_t end = 0; (end = text.find('\n')) != std::string_view::npos; text.remove_prefix(end + 1)) {
    if (line_has(text.substr(0, end), term)) return true;
  }
  return false;
}

}  // namespace

std::string search_text(const Json& request) {
  std::string text;
  for (const auto& [field, value] : request.items()) {
    // A lone value iterates as a list of one, and an adapter as the values of its keys.
    for (const Json& entry : value) {
      for (const Json& part : entry) text += line_of(field, part);
    }
  }
  return text;
}

Search::Search(std::string_view typed) {
  if (typed.size() > kMaxSearchBytes)
    throw InputError("search: it may have at most {} bytes; use fewer words", kMaxSearchBytes);
  if (!is_utf8(typed)) throw InputError("search: expected text in UTF-8");
  terms_.emplace_back();
  bool is_quoted = false;
  for (const char letter : folded(typed)) {
    if (letter == '"') {
      is_quoted = !is_quoted;
    } else if (letter == ' ' && !is_quoted) {
      terms_.emplace_back();
    } else {
      terms_.back() += letter;
    }
  }
  std::erase(terms_, "");
  std::ranges::sort(terms_);
  terms_.erase(std::ranges::unique(terms_).begin(), terms_.end());
}

bool Search::matches(std::string_view text) const {
  return std::ranges::all_of(terms_, [&](const std::string& term) { return text_has(text, term); });
}

}  // namespace tandem
