// HTTP requests over libcurl, with redirects that keep a token to its own server. It knows nothing of repositories,
// and does not retry.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/handle.h"

namespace tandem {

/// A failure that may pass: a connection that was refused, dropped or silent, or a busy server.
class TransientError : public Error {
 public:
  using Error::Error;

  /// How long the server asked to be left alone.
  std::chrono::seconds retry_after{};
};

struct HttpResponse {
  /// Empty if it is absent. `name` is in lower case.
  std::string header(const std::string& name) const;
  bool ok() const { return status / 100 == 2; }

  int status = 0;
  /// Who answered, as "https://host:port", which is safe to print: a full URL may hold a password or a signature.
  std::string origin;
  std::map<std::string, std::string> headers;
  std::chrono::seconds retry_after{};
};

/// What a callback throws ends the request, and is passed on.
struct HttpRequest {
  std::string url;
  /// If above 0, asks for the bytes from there on. The server may send them all.
  int64_t first_byte = 0;
  /// How long the server may stay silent.
  std::chrono::seconds timeout{};
  /// If set, the longest that one server may take, silent or not.
  std::optional<std::chrono::seconds> deadline;
  /// Receives the pieces of a successful response. Without it the request is a HEAD.
  std::function<void(const HttpResponse&, std::string_view piece)> on_body;
  /// Whether a redirect is answer enough, and need not be followed.
  std::function<bool(const HttpResponse&)> stop_at;
  /// Called about once a second while the request lasts.
  std::function<void()> on_wait;
  bool sends_token = true;
};

/// Keeps its connections open between requests. For one thread at a time.
class HttpClient {
 public:
  /// `token` goes only to the scheme, host and port of `home`.
  HttpClient(const std::string& home, std::string token);

  const std::string& home() const { return home_; }

  /// Returns the last response, whatever its status. Throws where there was none, or its body broke off.
  HttpResponse send(const HttpRequest& request);

 private:
  static void release(void* curl);
  HttpResponse send_once(const HttpRequest& request, const std::string& url);

  std::string home_;
  std::string token_;
  Handle<void*, release> curl_;
};

/// Percent-encodes everything but letters, digits and "-._~/".
std::string escape_url_path(std::string_view path);

/// This host's trusted certificates. The path compiled into libcurl is that of the machine that built it.
std::optional<std::filesystem::path> find_ca_bundle();

}  // namespace tandem
