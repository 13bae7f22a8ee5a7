#include "server/http_connection.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cmath>

#include "base/system.h"

namespace tandem {
namespace {

/// Otherwise the kernel would keep megabytes for each client that does not read.
constexpr int kMaxUnsentBytes = 128 * kKiB;

}  // namespace

HttpConnection::HttpConnection(int socket, const HttpLimits& limits) : socket_(socket), limits_(limits) {
  const int on = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  setsockopt(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &kMaxUnsentBytes, sizeof kMaxUnsentBytes);
}

void HttpConnection::begin_head(double seconds) {
  is_transfer_ = false;
  seconds_left_ = seconds;
}

bool HttpConnection::await_call(double seconds) {
  begin_head(seconds);
  if (unread_.empty() && !wait(POLLIN)) return false;
  begin_head(limits_.head_seconds);
  return true;
}

void HttpConnection::begin_transfer() {
  is_transfer_ = true;
  seconds_left_ = limits_.silent_seconds;
}

bool HttpConnection::wait(int events) {
  while (seconds_left_ > 0) {
    pollfd descriptor{socket_, static_cast<int16_t>(events)};
    const Stopwatch watch;
    const int ready = poll(&descriptor, 1, static_cast<int>(std::ceil(1000 * seconds_left_)));
    seconds_left_ -= watch.seconds();
    if (ready > 0) return true;
  }
  return false;
}

void HttpConnection::note_progress(int64_t bytes) {
  if (!is_transfer_) return;
  const double earned = static_cast<double>(bytes) / static_cast<double>(limits_.least_bytes_per_second);
  seconds_left_ = std::min(seconds_left_ + earned, limits_.silent_seconds);
}

ssize_t HttpConnection::read(std::span<char> target) {
  if (allowance_ <= 0) return -1;
  while (unread_.empty()) {
    const ssize_t count = recv(socket_, buffer_.data(), buffer_.size(), MSG_DONTWAIT);
    if (count == 0) return 0;
    if (count < 0 && (errno != EAGAIN || !wait(POLLIN))) return -1;
    if (count < 0) continue;
    unread_ = std::span(buffer_).first(count);
    note_progress(count);
  }
  const int64_t count = std::min(std::ssize(target), std::ssize(unread_));
  std::copy_n(unread_.begin(), count, target.begin());
  unread_ = unread_.subspan(count);
  allowance_ -= count;
  return count;
}

ssize_t HttpConnection::write(std::span<const char> source) {
  for (;;) {
    const ssize_t count = send(socket_, source.data(), source.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count >= 0) note_progress(count);
    if (count >= 0 || errno != EAGAIN || !wait(POLLOUT)) return count;
  }
}

bool HttpConnection::peer_has_left() const {
  pollfd descriptor{socket_, POLLRDHUP};
  return poll(&descriptor, 1, 0) > 0;
}

void HttpConnection::linger() {
  if (has_timed_out()) return;
  shutdown(socket_, SHUT_WR);
  is_transfer_ = false;
  seconds_left_ = limits_.silent_seconds;
  // A client may send all of a body that is too large before it reads the refusal.
  allow(4 * kMaxBodyBytes);
  for (std::array<char, 16 * kKiB> dropped{}; read(dropped) > 0;) continue;
}

}  // namespace tandem
