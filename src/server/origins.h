// Which sites' pages may call the server from a browser, and the headers of CORS that tell the browser so.
#pragma once

#include <set>

#include "server/http.h"

namespace tandem {

class Origins {
 public:
  /// The values of --allow-origin. One that is no origin is an InputError.
  explicit Origins(const std::vector<std::string>& allowed = {});

  /// Throws an ApiError if the call comes from a page that is neither the server's own nor allowed.
  void check(const HttpCall& call) const;
  /// The answer, if the call is an allowed page's preflight.
  std::optional<Reply> preflight(const HttpCall& call) const;
  /// Lets an allowed page read the reply.
  void add_headers(const HttpCall& call, Reply& reply) const;

 private:
  bool allows(const HttpCall& call) const;

  std::set<std::string> allowed_;
};

}  // namespace tandem
