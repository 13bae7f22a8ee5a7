#include "server/auth.h"

#include <arpa/inet.h>

#include "base/text.h"
#include "formats/base64.h"
#include "jobs/digest.h"
#include "jobs/job.h"

namespace tandem {
namespace {

/// How a container on Docker Desktop reaches this machine's loopback. No public DNS can answer for it.
constexpr std::string_view kDockerHost = "host.docker.internal";

/// The lifetime of OpenAI's own image URLs.
constexpr int64_t kSignedUrlSeconds = 3600;

/// The host name in a Host header.
std::string_view without_port(std::string_view host) {
  return host.starts_with('[') ? host.substr(1, host.find(']') - 1) : host.substr(0, host.find(':'));
}

/// Compares digests, so that the time taken reveals nothing about the secret.
bool same_secret(std::string_view a, std::string_view b) { return keyed_digest("", a) == keyed_digest("", b); }

void check_origin(const HttpCall& call) {
  const std::string origin = to_lower(call.header("origin"));
  const std::string host = to_lower(call.header("host"));
  const bool is_own = origin.empty() || origin == "http://" + host || origin == "https://" + host;
  // A link from elsewhere may be followed, but a page may not embed or call.
  const bool is_embedded = call.header("sec-fetch-site") == "cross-site" && call.header("sec-fetch-dest") != "document";
  if (!is_own || is_embedded) throw ApiError(ErrorCode::Forbidden, "a page of another site may not call this server");
}

}  // namespace

bool is_loopback(std::string_view host) {
  const std::string name = to_lower(host);
  if (in_addr v4{}; inet_pton(AF_INET, name.c_str(), &v4) == 1) return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
  if (in6_addr v6{}; inet_pton(AF_INET6, name.c_str(), &v6) == 1) return IN6_IS_ADDR_LOOPBACK(&v6);
  return name == "localhost" || name.ends_with(".localhost");
}

bool Auth::is_key(std::string_view offered) const { return same_secret(offered, key_); }

void Auth::check(const HttpCall& call, bool is_public) const {
  if (key_.empty()) {
    const std::string host = call.header("host");
    if (!host.empty() && !is_loopback(without_port(host)) && without_port(host) != kDockerHost) {
      throw ApiError(ErrorCode::Forbidden,
                     "the Host {} is not this machine's loopback; to use other names, start the server with --api-key",
                     quote(host));
    }
    return check_origin(call);
  }
  if (is_public) return;
  const std::string expiry = call.parameter("expires");
  if (call.method == "GET" && same_secret(call.parameter("token"), signature(call.path, expiry))) {
    if (seconds_since_1970() < static_cast<double>(parse_integer(expiry).value_or(0))) return;
    if (call.header("authorization").empty()) throw ApiError(ErrorCode::Unauthorized, "this link has expired");
  }

  const std::string header = call.header("authorization");
  const size_t space = std::min(header.find(' '), header.size());
  const std::string scheme = to_lower(header.substr(0, space));
  const std::string_view credentials = trim(std::string_view(header).substr(space));
  if (scheme == "bearer" && is_key(credentials)) return;
  if (const std::string pair = decode_base64(credentials).value_or("");
      scheme == "basic" && is_key(pair.substr(pair.find(':') + 1))) {
    return check_origin(call);  // A browser that knows a Basic password sends it for any page.
  }
  throw ApiError(ErrorCode::Unauthorized, "{}; send it as `Authorization: Bearer KEY`, or as the password of Basic",
                 header.empty() ? "this server needs its API key" : "that is not this server's API key");
}

std::string Auth::signature(const std::string& path, const std::string& expiry) const {
  return keyed_digest(key_, formatted("{}?expires={}", path, expiry));
}

std::string Auth::signed_path(const std::string& path) const {
  if (key_.empty()) return path;
  const std::string expiry = std::to_string(static_cast<int64_t>(seconds_since_1970()) + kSignedUrlSeconds);
  return formatted("{}?expires={}&token={}", path, expiry, signature(path, expiry));
}

}  // namespace tandem
