// JSON as text that anyone can read back.
#pragma once

#include <string>

namespace tandem {

/// A path or a message may hold bytes that are not UTF-8, which must not cost the whole document.
template <class Json>
std::string json_text(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace tandem
