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

}  // namespace

int64_t work_for_body(int64_t bytes) {
  constexpr int64_t kCopies = 6;
  // A value of two or three bytes takes a node of a tree.
  constexpr int64_t kBytesPerValue = 160;
  return kCopies * bytes + kBytesPerValue * std::min<int64_t>(bytes / 3, kMaxJsonValues);
}

Json parse_object(std::string_view text, std::string_view source) {
  if (has_more_json_values(text, kMaxJsonValues)) {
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
