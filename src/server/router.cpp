#include "server/router.h"

#include "base/log.h"
#include "base/text.h"

namespace tandem {
namespace {

std::optional<std::vector<std::string>> match(std::string_view pattern, std::string_view path) {
  const auto wanted = split(pattern, '/');
  const auto given = split(path, '/');
  if (wanted.size() != given.size()) return std::nullopt;
  std::vector<std::string> captures;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i] == "{}" ? given[i].empty() : wanted[i] != given[i]) return std::nullopt;
    if (wanted[i] == "{}") captures.emplace_back(given[i]);
  }
  return captures;
}

Json error_body(const HttpCall& call, const ApiError& error) {
  if (call.path.starts_with("/sdapi/") || call.path.starts_with("/controlnet/")) {
    return {{"error", name_of(error.code)}, {"detail", error.what()}, {"errors", error.what()}};
  }
  Json body = to_json(error);
  if (call.path.starts_with("/v1/")) {
    body.update(
        {{"type", http_status(error.code) < 500 ? "invalid_request_error" : "server_error"}, {"param", nullptr}});
  }
  return {{"error", std::move(body)}};
}

Reply error_reply(const HttpCall& call, const ApiError& error) {
  Reply reply = json_reply(error_body(call, error), http_status(error.code));
  if (reply.status == 401) reply.headers["WWW-Authenticate"] = "Bearer";
  if (reply.status == 429 || reply.status == 503) reply.headers["Retry-After"] = "5";
  // OpenAI's packages try a 5xx again by themselves, which would crash the engine as many times more.
  if (error.code == ErrorCode::EngineCrashed) reply.headers["X-Should-Retry"] = "false";
  return reply;
}

}  // namespace

Reply json_reply(const Json& json, int status) { return {status, "application/json", to_text(json)}; }

void Router::add(std::string method, std::string pattern, Handler handler, Access access) {
  routes_.push_back({std::move(method), std::move(pattern), std::move(handler), access});
}

std::optional<Reply> Router::check_headers(const HttpCall& call) {
  const bool is_public = std::ranges::any_of(
      routes_, [&](const Route& route) { return route.access == Access::Public && route.pattern == call.path; });
  try {
    auth_.check(call, is_public);
    return std::nullopt;
  } catch (const std::exception&) {
    return error_reply(call, api_error_of(std::current_exception()));
  }
}

Reply Router::respond(HttpCall& call) {
  std::vector<std::string> allowed;
  for (const Route& route : routes_) {
    auto captures = match(route.pattern, call.path);
    if (!captures) continue;
    if (allowed.emplace_back(route.method) != (call.method == "HEAD" ? "GET" : call.method)) continue;
    call.captures = std::move(*captures);
    try {
      Reply reply = route.handler(call);
      reply.headers.insert({{"X-Content-Type-Options", "nosniff"}, {"Cache-Control", "no-store"}});
      return reply;
    } catch (const std::exception&) {
      const ApiError error = api_error_of(std::current_exception());
      if (error.code == ErrorCode::Internal) log::warn("{} {}: {}", call.method, quote(call.path), error.what());
      return error_reply(call, redacted(error, redact_));
    }
  }
  if (allowed.empty())
    return error_reply(
        call, {ErrorCode::NotFound, "there is nothing at {}; /openapi.json lists the routes", quote(call.path)});
  Reply reply = error_reply(call, {ErrorCode::MethodNotAllowed, "{} takes {}", quote(call.path), join(allowed)});
  reply.headers["Allow"] = join(allowed);
  return reply;
}

Reply Router::malformed(const HttpCall& call, int status) {
  if (status == http_status(ErrorCode::TooManyConnections)) {
    return error_reply(call, {ErrorCode::TooManyConnections,
                              "the bodies of the calls in hand have reached the limit of {}; try again later",
                              format_bytes(kMaxBodyBytesInFlight)});
  }
  if (status == http_status(ErrorCode::TooLarge)) {
    return error_reply(call,
                       {ErrorCode::TooLarge, "the body is larger than the limit of {}", format_bytes(kMaxBodyBytes)});
  }
  Reply reply = error_reply(call, {ErrorCode::InvalidRequest,
                                   "the request is not well-formed HTTP, or has too many parts or too long a line"});
  reply.status = status;
  return reply;
}

}  // namespace tandem
