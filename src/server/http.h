// HTTP as the routes see it. The library behind it is heavy, so only http.cpp includes it.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "jobs/key_file.h"
#include "server/budget.h"

namespace tandem {

constexpr int64_t kMaxBodyBytes = 64 * kMiB;

struct HttpLimits {
  int connections = 768;
  /// For a call's line and headers, all told.
  double head_seconds = 10;
  /// A body or a reply may fall this far behind the least rate, and may never be silent for longer.
  double silent_seconds = 30;
  int64_t least_bytes_per_second = 16 * kKiB;
};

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
  /// Whether the caller has hung up, or its key has been removed.
  std::function<bool()> is_abandoned;
  /// Every call has these two once it is admitted, unless its route is public.
  std::optional<ApiKey> key;
  std::shared_ptr<CallBudget> budget;

  /// Whose jobs it may see.
  const std::string& owner() const { return key.value().name; }
  /// Each returns an empty string if the name is absent.
  std::string header(const std::string& name) const { return headers.contains(name) ? headers.at(name) : ""; }
  std::string parameter(const std::string& name) const { return query.contains(name) ? query.at(name) : ""; }
  int64_t body_bytes() const;
  /// Frees the body once it has been read, so that what is made from it may take its place in the budget.
  void drop_body();
};

struct Reply {
  int status = 200;
  std::string type;
  std::string body;
  std::map<std::string, std::string> headers;
  /// In place of the body: gives the next piece, which may be empty, or nothing at the end. If it throws, the
  /// connection is cut. The call outlives it.
  std::function<std::optional<std::string>()> stream;
  /// Of the stream, if that is known.
  std::optional<int64_t> length;
  /// What the stream keeps in memory.
  int64_t stream_bytes = 0;

  int64_t held_bytes() const { return std::ssize(body) + stream_bytes; }
};

/// Its functions are called on many threads, and must not throw.
class Responder {
 public:
  virtual ~Responder() = default;
  /// Sees a call before its body is read, and may answer it at once. Only a call that it gives a budget may have a
  /// body.
  virtual std::optional<Reply> admit(HttpCall& call) = 0;
  virtual Reply respond(HttpCall& call) = 0;
  /// The reply to a call that is not well-formed HTTP, or is past a limit.
  virtual Reply refuse(const HttpCall& call, const ApiError& error) = 0;
};

class HttpServer {
 public:
  /// It is listening when this returns. A port of 0 takes any that is free.
  HttpServer(const std::string& host, int port, Responder& responder, HttpLimits limits = {});
  /// Waits for the calls in flight.
  ~HttpServer();

  int port() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace tandem
