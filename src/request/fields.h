// Each field of a Request, declared once: its name, help, spelling and limits. Every front end derives its options
// from this table, and none checks a value by itself.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "request/request.h"

namespace tandem {

struct Field {
  enum class Kind {
    Prose,  ///< A person's own words.
    Integer,
    Number,
    Flag,
    Word,  ///< A size, a choice, or the name of a model or an adapter.
    File,  ///< An Attachment.
  };

  /// The JSON key. Every field but "prompt" that has help is also the option `--name`.
  std::string_view name;
  /// What stands for the value in help: "WxH".
  std::string_view value_name;
  /// One line, with the limits and the default.
  std::string help;
  std::string_view group;
  Kind kind = Kind::Word;
  /// Adapters come in lists. For a member of their entries, these are the name of the list's first field, and the
  /// member's key where JSON writes an entry as an object: {"controlnet": [{"name": "depth", "scale": 0.5}]}.
  std::string_view list, key;

  // `index` picks the entry of a list, which is made if need be. Other fields ignore it.

  /// Sets the field from text, or throws an InputError that holds the reason alone.
  void (*assign)(Request&, std::string_view text, size_t index) = nullptr;
  /// The value as `assign` reads it, if there is one.
  std::optional<std::string> (*show)(const Request&, size_t index) = nullptr;
  /// The length of its list, or 1.
  size_t (*count)(const Request&) = nullptr;
  /// Empties the field's list. Null for a field that is not in a list, as `attachment` is for one that is not a File.
  void (*clear)(Request&) = nullptr;
  std::optional<Attachment>& (*attachment)(Request&, size_t index) = nullptr;

  /// Sets the field from the command line: "--size 1001x768: each side must be a multiple of 8; try 1000x768".
  void parse(Request& request, std::string_view text, size_t index = 0) const;
  /// Like `parse`, for other front ends: the error message names the field without dashes.
  void set(Request& request, std::string_view text, size_t index = 0) const;
};

/// In the order in which to set them. A list's first field comes before its others.
std::span<const Field> request_fields();
/// Null if there is none of exactly this name.
const Field* find_field(std::string_view name);

/// Every attachment that the request has, with its field.
std::vector<std::pair<const Field*, Attachment*>> attachments_of(Request& request);

}  // namespace tandem
