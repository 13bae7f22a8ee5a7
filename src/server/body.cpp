#include "server/body.h"

#include <cmath>

#include "base/config.h"
#include "base/text.h"
#include "formats/base64.h"
#include "request/fields.h"
#include "request/json.h"
#include "request/values.h"

namespace tandem {
namespace {

constexpr size_t kMaxClientName = 128;

/// Counts values as they are parsed, and builds nothing. A fault in the text is left for `parse_json` to describe.
class ValueCounter final : public nlohmann::json_sax<Json> {
 public:
  bool is_past_limit() const { return values_ > kMaxJsonValues; }

  bool null() override { return count(); }
  bool boolean(bool /*value*/) override { return count(); }
  bool number_integer(number_integer_t /*value*/) override { return count(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return count(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return count(); }
  bool string(string_t& /*value*/) override { return count(); }
  bool binary(binary_t& /*value*/) override { return count(); }
  bool start_object(size_t /*size*/) override { return count(); }
  bool start_array(size_t /*size*/) override { return count(); }
  bool key(string_t& /*name*/) override { return true; }
  bool end_object() override { return true; }
  bool end_array() override { return true; }
  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& /*error*/) override {
    return false;
  }

 private:
  bool count() { return ++values_ <= kMaxJsonValues; }

  int values_ = 0;
};

}  // namespace

int64_t work_for_body(int64_t bytes) {
  constexpr int64_t kCopies = 6;
  // A value of two or three bytes takes a node of a tree.
  constexpr int64_t kBytesPerValue = 160;
  return kCopies * bytes + kBytesPerValue * std::min<int64_t>(bytes / 3, kMaxJsonValues);
}

Json parse_object(std::string_view text, std::string_view source) {
  if (ValueCounter counter;
      std::ssize(text) > kMaxJsonValues && !Json::sax_parse(text, &counter) && counter.is_past_limit()) {
    throw ApiError(ErrorCode::TooLarge, "{} has more than the limit of {} values", source, kMaxJsonValues);
  }
  Json json = parse_json(text, source);
  if (!json.is_object())
    throw InputError(R"({}: expected an object such as {{"prompt": "a cat"}}, not a JSON {})", source,
                     json.type_name());
  return json;
}

const Json& member(const Json& object, std::string_view key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

bool is_set(const Json& value) {
  if (value.is_string()) return !value.get_ref<const std::string&>().empty();
  return !value.empty() && value != false && value != 0;
}

std::string text_in(const Json& object, std::string_view key, std::string_view fallback) {
  const Json& value = member(object, key);
  if (value.is_null()) return std::string(fallback);
  if (!value.is_string()) throw InputError("{}: expected a string, not a JSON {}", key, value.type_name());
  return value;
}

double number_in(const Json& object, std::string_view key, double fallback, double least, double most) {
  const Json& value = member(object, key);
  if (value.is_null()) return fallback;
  const std::optional<double> number = as_number(as_typed(value));
  if (number && *number >= least && *number <= most) return *number;
  throw InputError("{} {}: expected a number from {} to {}", key, quote(as_typed(value)), least, most);
}

int integer_in(const Json& object, std::string_view key, int fallback, int least, int most) {
  const double number = number_in(object, key, fallback, least, most);
  if (number != std::trunc(number)) throw InputError("{} {}: expected a whole number", key, number);
  return static_cast<int>(number);
}

void take(Request& request, std::string_view field, const Json& object, std::string_view key, size_t index) {
  const Json& value = member(object, key);
  if (value.is_null()) return;
  const Field& target = *find_field(field);
  const bool is_prose = target.kind == Field::Kind::Prose;
  const std::string text = is_prose ? text_in(object, key) : as_typed(value);
  try {
    target.assign(request, text, index);
  } catch (const InputError& reason) {
    throw ApiError(api_error_of(std::current_exception()).code, "{}{}: {}", key, is_prose ? "" : " " + quote(text),
                   reason.what());
  }
}

Attachment attachment_from(const Json& base64, std::string label) {
  std::optional<std::string> content =
      base64.is_string() ? decode_base64(base64.get_ref<const std::string&>()) : std::nullopt;
  if (!content)
    throw InputError(
        "{}: expected the file's content as base64 or a data URL; the server reads no path and fetches no URL", label);
  return {std::move(label), std::make_shared<const std::string>(std::move(*content))};
}

Attachment attachment_from(const Image& image, std::string label) {
  return {std::move(label), std::make_shared<const std::string>(encode_image(image, ImageFormat::Png, ""))};
}

std::string client_id_of(const HttpCall& call) { return call.header("x-client-id").substr(0, kMaxClientName); }

std::string client_of(const HttpCall& call) {
  const std::string name = call.header(call.headers.contains("x-client-id") ? "x-client-id" : "user-agent");
  return formatted("{} {}", call.peer, name.substr(0, kMaxClientName));
}

}  // namespace tandem
