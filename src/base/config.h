// Strict reading of a component's JSON config. It knows JSON and messages, and nothing of any model.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace tandem {

/// Parses a user's JSON, with or without a byte-order mark, at most 64 levels deep. `source` names it in errors.
nlohmann::json parse_json(std::string_view text, std::string_view source);
/// Lists and objects count, as do all the values in them. It parses nothing, and stops as soon as it knows.
bool has_more_json_values(std::string_view text, int most);

/// Each getter throws an InputError that names the file, the key and the value. A null counts as absent, and an
/// absent key gives the fallback. Getters note the keys that they read, for `reject_unread`.
class Config {
 public:
  Config(std::string_view json, std::string source);

  const std::string& source() const { return source_; }
  bool has(const std::string& key) const;
  /// For the few keys where a null means something else than the default.
  bool is_null(const std::string& key) const;

  bool flag(const std::string& key, bool fallback);
  double number(const std::string& key, double fallback);
  int64_t integer(const std::string& key, int64_t fallback, int64_t least = 1, int64_t most = 1 << 20);
  std::string text(const std::string& key, std::string_view fallback);
  /// One of `allowed`, whose first is the fallback.
  std::string choice(const std::string& key, std::initializer_list<std::string_view> allowed);

  /// An object within this one.
  Config child(const std::string& key);

  /// Lists are empty where the key is absent.
  std::vector<double> numbers(const std::string& key);
  std::vector<std::string> texts(const std::string& key);
  std::vector<int64_t> integers(const std::string& key);
  /// `count` positive integers, from a list of that length or from one value for all.
  std::vector<int64_t> integers(const std::string& key, size_t count, int64_t fallback);

  /// The key must be absent or have this value, given as JSON.
  void require(const std::string& key, std::string_view json);
  /// These keys do not change what is computed.
  void ignore(std::initializer_list<std::string_view> keys);
  /// Refuses any other key that switches something on: one that is not null, false or named with a leading "_".
  void reject_unread() const;

  [[noreturn]] void refuse(const std::string& key, std::string_view reason) const;

 private:
  const nlohmann::json* read(const std::string& key);

  std::shared_ptr<const nlohmann::json> json_;
  std::string source_;
  std::set<std::string, std::less<>> read_;
};

}  // namespace tandem
