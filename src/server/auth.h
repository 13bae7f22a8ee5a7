// Who is calling, and whether they may: API keys, their roles, and links that stand in for a key.
#pragma once

#include "server/key_ring.h"
#include "server/origins.h"

namespace tandem {

/// A name or an address that can only mean this machine.
bool is_loopback(std::string_view host);

enum class Access {
  Public,  ///< Its content is the same on every server.
  User,
  UserOrLink,
  Admin,
  Metrics,
};

/// Thread-safe.
class Auth {
 public:
  /// With neither `api_key` nor a named key, any caller on this machine is the administrator. The references must
  /// outlive it.
  Auth(std::string api_key, KeyRing& named_keys, const Origins& origins)
      : api_key_(std::move(api_key)), named_keys_(named_keys), origins_(origins) {}

  bool needs_key() const;
  /// The caller's key, or nothing for a public route. Throws an ApiError unless the call is allowed.
  std::optional<ApiKey> check(const HttpCall& call, Access access) const;
  /// Whether a key that `check` gave has since been removed or replaced.
  bool is_revoked(const ApiKey& key) const;

  /// The path, with a query that lets whoever has it fetch that one file without the key, for an hour.
  std::string signed_path(const ApiKey& key, const std::string& path) const;

 private:
  std::optional<ApiKey> find(std::string_view secret) const;
  ApiKey identify(const HttpCall& call) const;
  std::optional<ApiKey> signer_of(const HttpCall& call) const;
  std::string signature(const ApiKey& key, const std::string& path, const std::string& expiry) const;

  std::string api_key_;
  KeyRing& named_keys_;
  const Origins& origins_;
};

}  // namespace tandem
