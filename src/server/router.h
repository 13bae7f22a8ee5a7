// Finds the route for a call, and turns whatever goes wrong into the error that the caller's API expects.
#pragma once

#include "jobs/job.h"
#include "server/auth.h"

namespace tandem {

Reply json_reply(const Json& json, int status = 200);

class Router : public Responder {
 public:
  /// It starts with enough of the call's budget to parse the body and do a little more. For larger work, or before it
  /// waits, it must tell `call.budget`.
  using Handler = std::function<Reply(HttpCall&)>;

  /// The references must outlive the router.
  Router(const Auth& auth, const Origins& origins, Redact redact)
      : auth_(auth), origins_(origins), redact_(std::move(redact)) {}

  /// In a `pattern`, "{}" stands for any one segment. A route for GET serves HEAD too.
  void add(std::string method, std::string pattern, Handler handler, Access access = Access::User);
  void get(std::string pattern, Handler handler) { add("GET", std::move(pattern), std::move(handler)); }
  void post(std::string pattern, Handler handler) { add("POST", std::move(pattern), std::move(handler)); }

  std::optional<Reply> admit(HttpCall& call) override;
  Reply respond(HttpCall& call) override;
  Reply refuse(const HttpCall& call, const ApiError& error) override;

 private:
  struct Route {
    std::string method;
    std::string pattern;
    Handler handler;
    Access access;
  };

  /// Sets the call's captures. Null if there is none.
  const Route* find(HttpCall& call) const;
  Reply no_route(const HttpCall& call);
  Reply finished(const HttpCall& call, Reply reply) const;

  const Auth& auth_;
  const Origins& origins_;
  Budget budget_;
  Redact redact_;
  std::vector<Route> routes_;
};

}  // namespace tandem
