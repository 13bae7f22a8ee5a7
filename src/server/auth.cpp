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
/// A link names its key by this much of the hash.
constexpr size_t kKeyIdDigits = 16;

/// The host name in a Host header.
std::string_view without_port(std::string_view host) {
  return host.starts_with('[') ? host.substr(1, host.find(']') - 1) : host.substr(0, host.find(':'));
}

/// Compares digests, so that the time taken reveals nothing about the secret.
bool same_secret(std::string_view a, std::string_view b) { return keyed_digest("", a) == keyed_digest("", b); }

void check_host(const HttpCall& call) {
  const std::string host = call.header("host");
  if (host.empty() || is_loopback(without_port(host)) || without_port(host) == kDockerHost) return;
  throw ApiError(ErrorCode::Forbidden,
                 "the Host {} is not this machine's loopback; to use other names, start the server with --api-key",
                 quote(host));
}

void check_role(const ApiKey& key, Access access) {
  if (key.role == Role::Admin ||
      (access != Access::Admin && (key.role == Role::Metrics) == (access == Access::Metrics)))
    return;
  throw ApiError(ErrorCode::Forbidden, "{}",
                 key.role == Role::Metrics   ? "this key may only read /metrics"
                 : access == Access::Metrics ? "that needs a key whose role is metrics or admin"
                                             : "that needs an administrator's key");
}

}  // namespace

bool is_loopback(std::string_view host) {
  const std::string name = to_lower(host);
  if (in_addr v4{}; inet_pton(AF_INET, name.c_str(), &v4) == 1) return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
  if (in6_addr v6{}; inet_pton(AF_INET6, name.c_str(), &v6) == 1) return IN6_IS_ADDR_LOOPBACK(&v6);
  return name == "localhost" || name.ends_with(".localhost");
}

bool Auth::needs_key() const { return !api_key_.empty() || named_keys_.now()->is_in_use; }

std::optional<ApiKey> Auth::check(const HttpCall& call, Access access) const {
  if (!needs_key()) {
    check_host(call);
    origins_.check(call);
    return access == Access::Public ? std::nullopt : std::optional(ApiKey());
  }
  if (access == Access::Public) return std::nullopt;
  std::optional<ApiKey> key = access == Access::UserOrLink ? signer_of(call) : std::nullopt;
  if (!key) key = identify(call);
  check_role(*key, access);
  return key;
}

std::optional<ApiKey> Auth::find(std::string_view secret) const {
  if (!api_key_.empty() && same_secret(secret, api_key_)) return ApiKey();
  const auto named = named_keys_.now();
  if (named->is_damaged) throw ApiError(ErrorCode::Unavailable, "the server cannot read its keys; its log says why");
  const auto found = named->by_hash.find(hash_of_key(secret));
  return found == named->by_hash.end() ? std::nullopt : std::optional(found->second);
}

ApiKey Auth::identify(const HttpCall& call) const {
  const std::string header = call.header("authorization");
  const size_t space = std::min(header.find(' '), header.size());
  const std::string scheme = to_lower(header.substr(0, space));
  const std::string_view credentials = trim(std::string_view(header).substr(space));
  std::optional<ApiKey> key;
  if (scheme == "bearer") key = find(credentials);
  if (scheme == "basic") {
    const std::string pair = decode_base64(credentials).value_or("");
    key = find(pair.substr(pair.find(':') + 1));
    if (key) origins_.check(call);  // A browser that knows a Basic password sends it for any page.
  }
  if (key) return *key;
  throw ApiError(ErrorCode::Unauthorized, "{}; send it as `Authorization: Bearer KEY`, or as the password of Basic",
                 header.empty() ? "this server needs its API key" : "that is not this server's API key");
}

bool Auth::is_revoked(const ApiKey& key) const {
  if (key.name == kDefaultKey) return api_key_.empty() && needs_key();
  const auto named = named_keys_.now();
  return !named->is_damaged && !named->by_hash.contains(key.hash);
}

std::optional<ApiKey> Auth::signer_of(const HttpCall& call) const {
  if (!call.query.contains("token")) return std::nullopt;
  ApiKey key;
  if (const std::string id = call.parameter("key"); !id.empty()) {
    const auto named = named_keys_.now();
    const auto found = named->by_hash.lower_bound(id);
    if (found == named->by_hash.end() || found->first.substr(0, kKeyIdDigits) != id) return std::nullopt;
    key = found->second;
  } else if (api_key_.empty()) {
    return std::nullopt;
  }
  const std::string expiry = call.parameter("expires");
  if (!same_secret(call.parameter("token"), signature(key, call.path, expiry))) return std::nullopt;
  if (seconds_since_1970() < static_cast<double>(parse_integer(expiry).value_or(0))) return key;
  if (call.header("authorization").empty()) throw ApiError(ErrorCode::Unauthorized, "this link has expired");
  return std::nullopt;
}

std::string Auth::signature(const ApiKey& key, const std::string& path, const std::string& expiry) const {
  return keyed_digest(key.name == kDefaultKey ? api_key_ : key.hash, formatted("{}?expires={}", path, expiry));
}

std::string Auth::signed_path(const ApiKey& key, const std::string& path) const {
  if (!needs_key()) return path;
  const std::string expiry = std::to_string(static_cast<int64_t>(seconds_since_1970()) + kSignedUrlSeconds);
  const std::string signer = key.name == kDefaultKey ? "" : "&key=" + key.hash.substr(0, kKeyIdDigits);
  return formatted("{}?expires={}{}&token={}", path, expiry, signer, signature(key, path, expiry));
}

}  // namespace tandem
