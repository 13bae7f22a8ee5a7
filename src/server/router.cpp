#include "server/router.h"

#include "base/log.h"
#include "base/text.h"
#include "server/body.h"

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

const Router::Route* Router::find(HttpCall& call) const {
  for (const Route& route : routes_) {
    if (route.method != (call.method == "HEAD" ? "GET" : call.method)) continue;
    if (auto captures = match(route.pattern, call.path)) {
      call.captures = std::move(*captures);
      return &route;
    }
  }
  return nullptr;
}

Reply Router::no_route(const HttpCall& call) {
  std::vector<std::string> allowed;
  bool is_public = false;
  for (const Route& route : routes_) {
    if (!match(route.pattern, call.path)) continue;
    allowed.push_back(route.method);
    is_public |= route.access == Access::Public;
  }
  auth_.check(call, is_public ? Access::Public : Access::User);
  if (allowed.empty())
    throw ApiError(ErrorCode::NotFound, "there is nothing at {}; /openapi.json lists the routes", quote(call.path));
  Reply reply = refuse(call, {ErrorCode::MethodNotAllowed, "{} takes {}", quote(call.path), join(allowed)});
  reply.headers["Allow"] = join(allowed);
  return reply;
}

std::optional<Reply> Router::admit(HttpCall& call) {
  try {
    if (std::optional<Reply> answer = origins_.preflight(call)) return finished(call, std::move(*answer));
    const Route* route = find(call);
    if (route == nullptr) return no_route(call);
    call.key = auth_.check(call, route->access);
    if (!call.key) return std::nullopt;
    // Whoever has been given a link must not use up the key's own share.
    const bool has_link = route->access == Access::UserOrLink && call.query.contains("token");
    call.budget = std::make_shared<CallBudget>(budget_, has_link ? "links of " + call.owner() : call.owner());
    call.is_abandoned = [this, &call, has_left = std::move(call.is_abandoned)] {
      return has_left() || auth_.is_revoked(*call.key);
    };
    return std::nullopt;
  } catch (const std::exception&) {
    return refuse(call, api_error_of(std::current_exception()));
  }
}

Reply Router::respond(HttpCall& call) {
  // Both the body and the handler may take long.
  const auto check_key_again = [&] {
    if (call.key && auth_.is_revoked(*call.key))
      throw ApiError(ErrorCode::Unauthorized, "the server's keys have changed since this call began");
  };
  Reply reply;
  try {
    if (call.budget) call.budget->work(work_for_body(call.body_bytes()));
    check_key_again();
    reply = find(call)->handler(call);
    check_key_again();
    reply.body.shrink_to_fit();
    call.drop_body();
    if (call.budget) call.budget->hold_at_once(reply.held_bytes());
    reply = finished(call, std::move(reply));
  } catch (const std::exception&) {
    const ApiError error = api_error_of(std::current_exception());
    if (error.code == ErrorCode::Internal) log::warn("{} {}: {}", call.method, quote(call.path), error.what());
    reply = refuse(call, redacted(error, redact_));
  }
  if (call.budget) call.budget->rest(reply.held_bytes());
  return reply;
}

Reply Router::refuse(const HttpCall& call, const ApiError& error) { return finished(call, error_reply(call, error)); }

Reply Router::finished(const HttpCall& call, Reply reply) const {
  // A browser keeps pictures, and may be used with another key next.
  reply.headers.insert(
      {{"X-Content-Type-Options", "nosniff"}, {"Cache-Control", "no-store"}, {"Vary", "Authorization, Origin"}});
  origins_.add_headers(call, reply);
  return reply;
}

}  // namespace tandem
