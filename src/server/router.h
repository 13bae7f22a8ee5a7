// Finds the route for a call, and turns whatever goes wrong into the error that the caller's API expects.
#pragma once

#include "jobs/job.h"
#include "server/auth.h"

namespace tandem {

Reply json_reply(const Json& json, int status = 200);

class Router : public Responder {
 public:
  using Handler = std::function<Reply(const HttpCall&)>;
  enum class Access { Key, Public };

  /// `auth` must outlive the router.
  Router(const Auth& auth, Redact redact) : auth_(auth), redact_(std::move(redact)) {}

  /// In a `pattern`, "{}" stands for any one segment. A route for GET serves HEAD too.
  void add(std::string method, std::string pattern, Handler handler, Access access = Access::Key);
  void get(std::string pattern, Handler handler) { add("GET", std::move(pattern), std::move(handler)); }
  void post(std::string pattern, Handler handler) { add("POST", std::move(pattern), std::move(handler)); }

  std::optional<Reply> check_headers(const HttpCall& call) override;
  Reply respond(HttpCall& call) override;
  Reply malformed(const HttpCall& call, int status) override;

 private:
  struct Route {
    std::string method;
    std::string pattern;
    Handler handler;
    Access access;
  };

  const Auth& auth_;
  Redact redact_;
  std::vector<Route> routes_;
};

}  // namespace tandem
