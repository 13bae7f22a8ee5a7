// HTTP as the routes see it. The library behind it is heavy, so only http.cpp includes it.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace tandem {

constexpr int64_t kMaxBodyBytes = 64 * kMiB;
/// The limit on the bodies of all calls in flight together.
constexpr int64_t kMaxBodyBytesInFlight = 8 * kMaxBodyBytes;
constexpr int kMaxConnections = 768;

struct HttpCall {
  struct Part {
    std::string name;
    std::string content;
  };

  std::string method;
  std::string path;
  std::string peer;
  std::map<std::string, std::string> query;
  /// By their names in lower case.
  std::map<std::string, std::string> headers;
  std::string body;
  /// In place of the body, if that is multipart/form-data.
  std::optional<std::vector<Part>> parts;
  /// What stands at each "{}" of the route's pattern.
  std::vector<std::string> captures;
  std::function<bool()> is_abandoned;

  /// Each returns an empty string if the name is absent.
  std::string header(const std::string& name) const { return headers.contains(name) ? headers.at(name) : ""; }
  std::string parameter(const std::string& name) const { return query.contains(name) ? query.at(name) : ""; }
};

struct Reply {
  int status = 200;
  std::string type;
  std::string body;
  std::map<std::string, std::string> headers;
  /// In place of the body: gives the next piece, which may be empty, or nothing at the end.
  std::function<std::optional<std::string>()> stream;
};

/// Its functions are called on many threads, and must not throw.
class Responder {
 public:
  virtual ~Responder() = default;
  /// Sees a call before its body is read, and may refuse it.
  virtual std::optional<Reply> check_headers(const HttpCall& call) = 0;
  virtual Reply respond(HttpCall& call) = 0;
  /// The reply to a call that is not well-formed HTTP, or is past a limit.
  virtual Reply malformed(const HttpCall& call, int status) = 0;
};

class HttpServer {
 public:
  /// It is listening when this returns. A port of 0 takes any that is free.
  HttpServer(const std::string& host, int port, Responder& responder);
  /// Waits for the calls in flight.
  ~HttpServer();

  int port() const { return port_; }

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
  int port_ = 0;
};

}  // namespace tandem
