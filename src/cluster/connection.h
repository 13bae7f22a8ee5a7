// Bytes to and from a Valkey, over TCP or TLS. libcurl carries them, since hiredis is packaged without its TLS.
#pragma once

#include <span>
#include <string_view>

#include "base/handle.h"
#include "cluster/address.h"
#include "jobs/api_error.h"

namespace tandem {

/// Valkey cannot be reached, or rejects a command. A retry may succeed.
class ValkeyError : public ApiError {
 public:
  template <class... Args>
  explicit ValkeyError(std::format_string<Args...> message, Args&&... args)
      : ApiError(ErrorCode::Unavailable, message, std::forward<Args>(args)...) {}
};

/// A retry will not help: the password is wrong, or Valkey's certificate is not trusted.
class ValkeyAuthError : public ValkeyError {
 public:
  using ValkeyError::ValkeyError;
};

/// Valkey is reachable, but answered a command with an error.
class ValkeyCommandError : public ValkeyError {
 public:
  using ValkeyError::ValkeyError;
};

/// The command would take Valkey past its `maxmemory`.
class ValkeyFull : public ValkeyCommandError {
 public:
  using ValkeyCommandError::ValkeyCommandError;
};

/// For one thread. Five seconds of silence are a ValkeyError.
class Connection {
 public:
  explicit Connection(const ValkeyAddress& address);

  void send(std::string_view bytes);
  /// Waits for at least one byte, and returns how many were received.
  size_t receive(std::span<char> target);

 private:
  static void release(void* curl);
  void wait_until(short event) const;
  [[noreturn]] void fail_as_closed() const;
  [[noreturn]] void fail(std::string_view reason) const;

  std::string endpoint_;
  bool tls_;
  bool has_received_ = false;
  Handle<void*, release> curl_;
};

}  // namespace tandem
