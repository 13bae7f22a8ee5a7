// A Valkey server's address and credentials, parsed from a URL. It uses no network.
#pragma once

#include <string>

namespace tandem {

struct ValkeyAddress {
  /// "host:6379". It holds no secret, so messages may show it.
  std::string endpoint;
  int64_t database = 0;
  std::string user;
  std::string password;
  bool tls = false;
  /// PEM files: the CA to trust in place of the system's, and the client's certificate and key.
  std::string cacert, cert, key;
};

/// valkey[s]://[[USER:]PASSWORD@]HOST[:PORT][/DATABASE][?cacert=FILE&cert=FILE&key=FILE], as valkey-cli spells it.
/// $TANDEM_QUEUE_PASSWORD stands in for a password that it lacks.
ValkeyAddress parse_valkey_address(const std::string& url);

}  // namespace tandem
