// Each field of a Request, declared once: its name, help, spelling and limits. Every front end derives its options
// from this table, and none checks a value by itself.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "request/request.h"

namespace tandem {

struct Field {
  /// The JSON key. Every field but "prompt" is also the option `--name`.
  std::string_view name;
  /// What stands for the value in help: "WxH".
  std::string_view value_name;
  /// One line, with the limits and the default.
  std::string help;
  /// Sets the field from text, or throws an InputError that holds the reason alone.
  void (*assign)(Request&, std::string_view text);
  /// The value as `assign` reads it, if there is one.
  std::optional<std::string> (*show)(const Request&);

  /// Whether it holds a person's own words, rather than a number or a name.
  bool is_prose() const { return value_name == "TEXT"; }

  /// Sets the field from the command line: "--size 1001x768: each side must be a multiple of 8; try 1000x768".
  void parse(Request& request, std::string_view text) const;
  /// The same from anywhere else, where the message has no dashes.
  void set(Request& request, std::string_view text) const;
};

std::span<const Field> request_fields();

}  // namespace tandem
