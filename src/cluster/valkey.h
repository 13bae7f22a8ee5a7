// Commands to a Valkey, and their replies as JSON. It knows none of Tandem's keys.
#pragma once

#include <optional>
#include <vector>

#include "cluster/connection.h"
#include "jobs/job.h"

struct redisReader;  // NOLINT(readability-identifier-naming): it is hiredis's.

namespace tandem {

/// For one thread. It connects when it is first called, and again after a failure.
class Valkey {
 public:
  using Command = std::vector<std::string_view>;

  explicit Valkey(ValkeyAddress address) : address_(std::move(address)) {}

  /// Strings in the reply are bytes. An error reply throws a ValkeyError, unless it starts with `ignored_error`: then
  /// the result is null.
  Json call(const Command& command, std::string_view ignored_error = {});

 private:
  static void release(redisReader* reader);
  void connect();
  Json exchange(const Command& command);

  ValkeyAddress address_;
  std::optional<Connection> connection_;
  Handle<redisReader*, release> reader_;
};

}  // namespace tandem
