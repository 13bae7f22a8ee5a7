// A client's socket, on which every wait has a deadline and every read a limit. It knows no HTTP syntax.
#pragma once

#include <array>
#include <span>

#include "server/http.h"

namespace tandem {

/// For one thread. It does not own the socket.
class HttpConnection {
 public:
  HttpConnection(int socket, const HttpLimits& limits);

  int socket() const { return socket_; }

  /// Starts the clock for a call's line and headers.
  void begin_head(double seconds);
  /// Waits for the first byte of a later call, and then does the same.
  bool await_call(double seconds);
  /// From here on the peer may take as long as it likes, provided that it keeps up the least rate.
  void begin_transfer();
  /// Reading fails after so many more bytes. It bounds what a parser keeps to itself.
  void allow(int64_t bytes) { allowance_ = bytes; }

  /// Each returns the number of bytes, or -1. Reading returns 0 at the end.
  ssize_t read(std::span<char> target);
  ssize_t write(std::span<const char> source);

  bool has_timed_out() const { return seconds_left_ <= 0; }
  bool peer_has_left() const;

  /// Closing a socket that has unread input resets it, and the peer may then lose the reply. So this ends the output,
  /// and drops the input until the peer closes too or the time is up.
  void linger();

 private:
  bool wait(int events);
  void note_progress(int64_t bytes);

  int socket_;
  const HttpLimits& limits_;
  double seconds_left_ = 0;
  bool is_transfer_ = false;
  int64_t allowance_ = 0;
  std::array<char, 16 * kKiB> buffer_{};
  std::span<const char> unread_;
};

}  // namespace tandem
