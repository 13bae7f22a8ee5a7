#include "base/config.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/format.h"
#include "base/text.h"

namespace tandem {
using nlohmann::json;
namespace {

bool is_count(const json& value) { return value.is_number_integer() && value >= 1 && value <= 1 << 20; }

/// Python writes an infinity as a bare word, which JSON does not have. diffusers' DPM-Solver configs hold one.
std::string with_finite_numbers(std::string_view text) {
  std::string result(text);
  constexpr std::string_view kWord = ": -Infinity";
  for (size_t at = result.find(kWord); at != std::string::npos; at = result.find(kWord, at)) {
    result.replace(at, kWord.size(), ":    -1e308");
  }
  return result;
}

/// Whether `found` holds for any character outside the strings of a JSON text. An opening quote is one of them.
template <class Found>
bool any_outside_strings(std::string_view text, Found found) {
  for (size_t at = 0; at < text.size(); ++at) {
    if (found(text[at])) return true;
    for (bool is_open = text[at] == '"'; is_open;) {
      at = text.find('"', at + 1);
      if (at == std::string_view::npos) return false;
      const size_t backslashes = at - 1 - text.find_last_not_of('\\', at - 1);
      is_open = backslashes % 2 == 1;
    }
  }
  return false;
}

template <class T, class Check>
std::optional<std::vector<T>> list_of(const json* value, Check check) {
  if (value == nullptr) return std::vector<T>();
  if (!value->is_array() || !std::all_of(value->begin(), value->end(), check)) return std::nullopt;
  return value->get<std::vector<T>>();
}

}  // namespace

json parse_json(std::string_view text, std::string_view source) {
  constexpr int kMaxDepth = 64;
  // A scan of its own, because the parser's depth callback takes quadratic time on large objects.
  int depth = 0;
  const auto is_too_deep = [&](char c) {
    if (c == ']' || c == '}') --depth;
    return (c == '[' || c == '{') && ++depth > kMaxDepth;
  };
  if (any_outside_strings(text, is_too_deep)) throw InputError("{}: JSON nested more than {} deep", source, kMaxDepth);
  try {
    return json::parse(text);
  } catch (const json::exception& error) {
    const std::string_view what = error.what();
    const std::string_view reason = what.substr(what.find("] ") + 2);
    throw InputError("{}: not valid JSON: {}", source, reason.substr(0, reason.find("; last read")));
  }
}

bool has_more_json_values(std::string_view text, int most) {
  int values = 0;
  char previous = ',';
  return any_outside_strings(text, [&](char c) {
    if (c == ' ' || c == '\t' || c == '\r' || c == '\n') return false;
    const char before = std::exchange(previous, c);
    const bool starts_a_value = (before == ',' || before == '[' || before == '{') && c != ']' && c != '}';
    return starts_a_value && ++values > most;
  });
}

Config::Config(std::string_view text, std::string source)
    : json_(std::make_shared<json>(parse_json(with_finite_numbers(text), source))), source_(std::move(source)) {
  if (!json_->is_object()) throw InputError("{}: expected a JSON object, not {}", source_, json_->type_name());
}

bool Config::has(const std::string& key) const { return json_->contains(key) && !json_->at(key).is_null(); }

bool Config::is_null(const std::string& key) const { return json_->contains(key) && !has(key); }

const json* Config::read(const std::string& key) {
  read_.insert(key);
  return has(key) ? &json_->at(key) : nullptr;
}

void Config::refuse(const std::string& key, std::string_view reason) const {
  const std::string value = json_->contains(key) ? quote(json_->at(key).dump()) : "'absent'";
  throw InputError("{}: {} is {}: {}", source_, quote(key), value.substr(1, value.size() - 2), reason);
}

bool Config::flag(const std::string& key, bool fallback) {
  const json* value = read(key);
  if (value != nullptr && !value->is_boolean()) refuse(key, "expected true or false");
  return value != nullptr ? value->get<bool>() : fallback;
}

double Config::number(const std::string& key, double fallback) {
  const json* value = read(key);
  if (value != nullptr && !value->is_number()) refuse(key, "expected a number");
  return value != nullptr ? value->get<double>() : fallback;
}

int64_t Config::integer(const std::string& key, int64_t fallback, int64_t least, int64_t most) {
  const json* value = read(key);
  if (value != nullptr && (!value->is_number_integer() || *value < least || *value > most)) {
    refuse(key, formatted("expected a whole number from {} to {}", least, most));
  }
  return value != nullptr ? value->get<int64_t>() : fallback;
}

std::string Config::text(const std::string& key, std::string_view fallback) {
  const json* value = read(key);
  if (value != nullptr && !value->is_string()) refuse(key, "expected a string");
  return value != nullptr ? value->get<std::string>() : std::string(fallback);
}

std::string Config::choice(const std::string& key, std::initializer_list<std::string_view> allowed) {
  std::string value = text(key, *allowed.begin());
  if (std::ranges::find(allowed, value) == allowed.end()) refuse(key, "Tandem supports only " + join(allowed));
  return value;
}

std::vector<double> Config::numbers(const std::string& key) {
  auto list = list_of<double>(read(key), [](const json& item) { return item.is_number(); });
  if (!list) refuse(key, "expected a list of numbers");
  return *list;
}

std::vector<std::string> Config::texts(const std::string& key) {
  auto list = list_of<std::string>(read(key), [](const json& item) { return item.is_string(); });
  if (!list) refuse(key, "expected a list of strings");
  return *list;
}

std::vector<int64_t> Config::integers(const std::string& key) {
  auto list = list_of<int64_t>(read(key), is_count);
  if (!list) refuse(key, "expected a list of positive whole numbers");
  return *list;
}

std::vector<int64_t> Config::integers(const std::string& key, size_t count, int64_t fallback) {
  if (!has(key) || !json_->at(key).is_array()) return std::vector<int64_t>(count, integer(key, fallback));
  std::vector<int64_t> list = integers(key);
  if (list.size() != count) refuse(key, formatted("expected one value or {}", count));
  return list;
}

void Config::require(const std::string& key, std::string_view expected) {
  const json* value = read(key);
  if (value != nullptr && *value != json::parse(expected)) {
    refuse(key, formatted("Tandem supports only {}", expected));
  }
}

void Config::ignore(std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) read_.emplace(key);
}

void Config::reject_unread() const {
  for (const auto& [key, value] : json_->items()) {
    const bool off = value.is_null() || (value.is_boolean() && !value.get<bool>());
    if (!off && !key.starts_with('_') && !read_.contains(key)) refuse(key, "Tandem does not support this setting");
  }
}

Config Config::child(const std::string& key) {
  const nlohmann::json* value = read(key);
  if (value == nullptr || !value->is_object()) refuse(key, "expected an object");
  return {value->dump(), source_};
}

}  // namespace tandem
