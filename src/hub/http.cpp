#include "hub/http.h"

#include <curl/curl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <exception>
#include <utility>

#include "base/bytes.h"
#include "base/format.h"
#include "base/system.h"
#include "base/text.h"

namespace tandem {
namespace {

constexpr int kMaxRedirects = 10;

constexpr std::array kTransientCodes = {CURLE_COULDNT_RESOLVE_PROXY,
                                        CURLE_COULDNT_RESOLVE_HOST,
                                        CURLE_COULDNT_CONNECT,
                                        CURLE_SSL_CONNECT_ERROR,
                                        CURLE_OPERATION_TIMEDOUT,
                                        CURLE_SEND_ERROR,
                                        CURLE_RECV_ERROR,
                                        CURLE_GOT_NOTHING,
                                        CURLE_PARTIAL_FILE,
                                        CURLE_HTTP2,
                                        CURLE_HTTP2_STREAM};

/// Empty unless the URL is HTTP or HTTPS.
std::optional<std::string> origin_of(const std::string& url) {
  const Handle<CURLU*, curl_url_cleanup> parsed(curl_url());
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return std::nullopt;
  const auto part = [&](CURLUPart which) {
    Handle<char*, curl_free> text;
    curl_url_get(parsed.get(), which, text.out(), CURLU_NO_DEFAULT_PORT);
    return text ? to_lower(text.get()) : "";
  };
  const std::string scheme = part(CURLUPART_SCHEME);
  const std::string port = part(CURLUPART_PORT);
  if (scheme != "http" && scheme != "https") return std::nullopt;
  return scheme + "://" + part(CURLUPART_HOST) + (port.empty() ? "" : ":" + port);
}

/// What libcurl's callbacks share during one request.
struct Exchange {
  static size_t on_header(char* data, size_t, size_t size, void* self) {
    auto& exchange = *static_cast<Exchange*>(self);
    return exchange.guarded([&] { exchange.add_header({data, size}); }) ? size : CURL_WRITEFUNC_ERROR;
  }

  static size_t on_body(char* data, size_t, size_t size, void* self) {
    auto& exchange = *static_cast<Exchange*>(self);
    return exchange.guarded([&] { exchange.add_body({data, size}); }) ? size : CURL_WRITEFUNC_ERROR;
  }

  static int on_progress(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    auto& exchange = *static_cast<Exchange*>(self);
    if (!exchange.request.on_wait || exchange.since_wait.seconds() < 1) return 0;
    exchange.since_wait = {};
    return exchange.guarded(exchange.request.on_wait) ? 0 : 1;
  }

  /// An exception must not unwind through libcurl.
  bool guarded(const std::function<void()>& action) noexcept {
    try {
      action();
    } catch (...) {
      failure = std::current_exception();
    }
    return !failure;
  }

  void add_header(std::string_view line) {
    if (line.starts_with("HTTP/")) {
      const auto words = split(line, ' ');
      response.status = words.size() > 1 ? static_cast<int>(parse_integer(words[1]).value_or(0)) : 0;
      response.headers.clear();
    } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
      response.headers[to_lower(line.substr(0, colon))] = trim(line.substr(colon + 1));
    }
  }

  void add_body(std::string_view piece) {
    if (response.ok()) {
      request.on_body(response, piece);
      return;
    }
    ignored_bytes += std::ssize(piece);
    if (ignored_bytes > kMiB) {
      throw Error("{} answered HTTP {} with a page that does not end", response.origin, response.status);
    }
  }

  const HttpRequest& request;
  HttpResponse response;
  int64_t ignored_bytes = 0;
  Stopwatch since_wait;
  std::exception_ptr failure;
};

template <class T>
void set(CURL* curl, CURLoption option, T value) {
  if (const CURLcode code = curl_easy_setopt(curl, option, value); code != CURLE_OK) {
    throw Error("libcurl refused option {}: {}", static_cast<int>(option), curl_easy_strerror(code));
  }
}

void set_connection_options(CURL* curl, const HttpRequest& request) {
  set(curl, CURLOPT_USERAGENT, formatted("tandem/{}", version()).c_str());
  set(curl, CURLOPT_NOSIGNAL, 1L);
  set(curl, CURLOPT_QUICK_EXIT, 1L);  // A timeout does not wait for a name lookup that hangs.
  set(curl, CURLOPT_BUFFERSIZE, long{512 * kKiB});
  set(curl, CURLOPT_CONNECTTIMEOUT, long{request.timeout.count()});
  set(curl, CURLOPT_LOW_SPEED_TIME, long{request.timeout.count()});
  set(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  if (request.deadline) set(curl, CURLOPT_TIMEOUT, long{request.deadline->count()});
  if (const auto bundle = find_ca_bundle()) set(curl, CURLOPT_CAINFO, bundle->c_str());
  if (const auto folder = environment("SSL_CERT_DIR")) set(curl, CURLOPT_CAPATH, folder->c_str());
}

[[noreturn]] void fail(CURLcode code, std::string_view origin, std::string_view detail) {
  const std::string message =
      formatted("the connection to {} failed: {}", origin, detail.empty() ? curl_easy_strerror(code) : detail);
  if (std::ranges::find(kTransientCodes, code) != kTransientCodes.end()) throw TransientError("{}", message);
  const bool trust = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
  throw Error("{}{}", message, trust ? "; install ca-certificates, or point SSL_CERT_FILE at a bundle" : "");
}

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : "";
}

HttpClient::HttpClient(const std::string& home, std::string token)
    : home_(origin_of(home).value_or("")), token_(std::move(token)), curl_(curl_easy_init()) {
  if (home_.empty()) throw InputError("HF_ENDPOINT {}: not a URL; write it like https://huggingface.co", quote(home));
  if (!curl_) throw Error("cannot start libcurl");
}

void HttpClient::release(void* curl) { curl_easy_cleanup(curl); }

HttpResponse HttpClient::send(const HttpRequest& request) {
  std::string url = request.url;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    HttpResponse response = send_once(request, url);
    const char* next = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &next);
    if (next == nullptr || (request.stop_at && request.stop_at(response))) return response;
    url = next;
  }
  throw Error("{} redirected more than {} times", home_, kMaxRedirects);
}

HttpResponse HttpClient::send_once(const HttpRequest& request, const std::string& url) {
  const auto origin = origin_of(url);
  if (!origin) throw Error("{} redirected to {}, which is not an HTTP address", home_, quote(url));
  Exchange exchange{.request = request, .response = {.origin = *origin}};

  CURL* curl = curl_.get();
  curl_easy_reset(curl);
  set_connection_options(curl, request);
  set(curl, CURLOPT_URL, url.c_str());
  set(curl, CURLOPT_NOBODY, request.on_body ? 0L : 1L);
  if (request.first_byte > 0) set(curl, CURLOPT_RANGE, formatted("{}-", request.first_byte).c_str());
  if (*origin == home_ && request.sends_token && !token_.empty()) {
    set(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(curl, CURLOPT_XOAUTH2_BEARER, token_.c_str());
  }
  set(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  set(curl, CURLOPT_HEADERFUNCTION, &Exchange::on_header);
  set(curl, CURLOPT_HEADERDATA, &exchange);
  set(curl, CURLOPT_WRITEFUNCTION, &Exchange::on_body);
  set(curl, CURLOPT_WRITEDATA, &exchange);
  set(curl, CURLOPT_XFERINFOFUNCTION, &Exchange::on_progress);
  set(curl, CURLOPT_XFERINFODATA, &exchange);
  set(curl, CURLOPT_NOPROGRESS, 0L);
  std::array<char, CURL_ERROR_SIZE> detail{};
  set(curl, CURLOPT_ERRORBUFFER, detail.data());

  const CURLcode code = curl_easy_perform(curl);
  // The handle outlives this frame, and may use these two when it closes its connections.
  set(curl, CURLOPT_ERRORBUFFER, static_cast<char*>(nullptr));
  set(curl, CURLOPT_NOPROGRESS, 1L);
  if (exchange.failure) std::rethrow_exception(exchange.failure);
  if (code != CURLE_OK) fail(code, *origin, detail.data());
  curl_off_t seconds = 0;
  curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &seconds);
  exchange.response.retry_after = std::chrono::seconds(seconds);
  return std::move(exchange.response);
}

std::string escape_url_path(std::string_view path) {
  std::string escaped;
  for (const char c : path) {
    const Handle<char*, curl_free> code(curl_easy_escape(nullptr, &c, 1));
    escaped += c == '/' ? "/" : code.get();
  }
  return escaped;
}

std::optional<std::filesystem::path> find_ca_bundle() {
  for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
    if (const auto file = environment(name)) return *file;
  }
  for (const char* file : {
           "/etc/ssl/certs/ca-certificates.crt",                 // Debian, Ubuntu, Arch, Gentoo, NixOS
           "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // Fedora, RHEL
           "/etc/pki/tls/certs/ca-bundle.crt",                   // Amazon Linux
           "/etc/ssl/ca-bundle.pem",                             // SUSE
           "/etc/ssl/cert.pem",                                  // Alpine, Void
       }) {
    if (access(file, R_OK) == 0) return file;
  }
  return std::nullopt;
}

}  // namespace tandem
