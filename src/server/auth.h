// Who may call: the API key, and the checks that keep other sites' pages out.
#pragma once

#include "server/http.h"

namespace tandem {

/// A name or an address that can only mean this machine.
bool is_loopback(std::string_view host);

class Auth {
 public:
  /// An empty key lets in any caller on this machine.
  explicit Auth(std::string key) : key_(std::move(key)) {}

  /// Throws an ApiError unless the call is allowed. A public route needs no key, as its content is the same on every
  /// server.
  void check(const HttpCall& call, bool is_public) const;

  /// The path, with a query that lets whoever has it fetch that one file without the key, for an hour.
  std::string signed_path(const std::string& path) const;

 private:
  std::string signature(const std::string& path, const std::string& expiry) const;
  bool is_key(std::string_view offered) const;

  std::string key_;
};

}  // namespace tandem
