#include "server/origins.h"

#include <algorithm>

#include "base/text.h"

namespace tandem {
namespace {

constexpr const char* kPreflightSeconds = "600";

bool has_only(std::string_view text, std::string_view punctuation) {
  return std::ranges::all_of(text, [&](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || punctuation.find(c) != std::string_view::npos;
  });
}

/// As a browser would send it.
std::string normal_origin(const std::string& typed) {
  std::string origin = to_lower(trim(typed));
  if (origin.ends_with('/')) origin.pop_back();
  const size_t colon = origin.find("://");
  const bool is_origin = colon != std::string::npos && colon > 0 && colon + 3 < origin.size() &&
                         has_only(origin.substr(0, colon), "+-.") && has_only(origin.substr(colon + 3), "-._:[]");
  if (!is_origin) {
    throw InputError(
        "--allow-origin {}: expected one site's scheme and host in ASCII, without a path, such as "
        "https://app.example.com or http://localhost:3000",
        quote(typed));
  }
  const std::string_view usual_port = origin.starts_with("https:") ? ":443" : origin.starts_with("http:") ? ":80" : "";
  if (origin.ends_with(usual_port)) origin.resize(origin.size() - usual_port.size());
  return origin;
}

}  // namespace

Origins::Origins(const std::vector<std::string>& allowed) {
  for (const std::string& origin : allowed) allowed_.insert(normal_origin(origin));
}

bool Origins::allows(const HttpCall& call) const { return allowed_.contains(to_lower(call.header("origin"))); }

void Origins::check(const HttpCall& call) const {
  if (allows(call)) return;
  const std::string origin = to_lower(call.header("origin"));
  const std::string host = to_lower(call.header("host"));
  const bool is_own = origin.empty() || origin == "http://" + host || origin == "https://" + host;
  // A link from elsewhere may be followed, but a page may not embed or call.
  const bool is_embedded = call.header("sec-fetch-site") == "cross-site" && call.header("sec-fetch-dest") != "document";
  if (is_own && !is_embedded) return;
  throw ApiError(ErrorCode::Forbidden,
                 "a page of another site may not call this server, unless --allow-origin names it");
}

std::optional<Reply> Origins::preflight(const HttpCall& call) const {
  if (call.method != "OPTIONS" || !call.headers.contains("access-control-request-method") || !allows(call))
    return std::nullopt;
  // Clients' packages add headers of their own, so no fixed list would do.
  const std::string wanted = call.header("access-control-request-headers");
  return Reply{.status = 204,
               .headers = {{"Access-Control-Allow-Methods", "GET, POST, PUT, DELETE"},
                           {"Access-Control-Allow-Headers", has_only(wanted, "-_, ") ? wanted : "authorization"},
                           {"Access-Control-Allow-Private-Network", "true"},
                           {"Access-Control-Max-Age", kPreflightSeconds}}};
}

void Origins::add_headers(const HttpCall& call, Reply& reply) const {
  if (!allows(call)) return;
  reply.headers["Access-Control-Allow-Origin"] = to_lower(call.header("origin"));
  reply.headers["Access-Control-Expose-Headers"] = "Location, Retry-After, Content-Disposition, X-Should-Retry";
}

}  // namespace tandem
