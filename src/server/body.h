// Reading what a client sent: JSON within the limits, and values in it. Errors are InputErrors that name the key.
#pragma once

#include <set>

#include "jobs/job.h"
#include "server/http.h"

namespace tandem {

constexpr int kMaxJsonValues = 100'000;

/// The memory that parsing a body takes, with the copies that are made of its strings.
int64_t work_for_body(int64_t bytes);

/// Parses JSON, which must be an object.
Json parse_object(std::string_view text, std::string_view source = "the body");

/// Null if `object` is not an object, or lacks the key.
const Json& member(const Json& object, std::string_view key);
/// Whether it is anything but null, false, zero or empty.
bool is_set(const Json& value);

// For each of these a null is absent, and a number may be in quotes.
std::string text_in(const Json& object, std::string_view key, std::string_view fallback = "");
double number_in(const Json& object, std::string_view key, double fallback, double least, double most);
int integer_in(const Json& object, std::string_view key, int fallback, int least, int most);

/// Sets one of a request's fields from a foreign API's key, if that is given.
void take(Request& request, std::string_view field, const Json& object, std::string_view key, size_t index = 0);

/// From base64 or a data URL. `label` is what messages call it.
Attachment attachment_from(const Json& base64, std::string label);
Attachment attachment_from(const Image& image, std::string label);

/// Empty if the call has no X-Client-Id.
std::string client_id_of(const HttpCall& call);
/// Identifies a client for fair scheduling: its address, with its X-Client-Id or else its User-Agent.
std::string client_of(const HttpCall& call);

}  // namespace tandem
