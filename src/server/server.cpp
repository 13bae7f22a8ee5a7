#include "server/server.h"

#include "base/log.h"
#include "base/text.h"
#include "server/metrics.h"
#include "server/routes.h"

namespace tandem {
namespace {

std::string mode_of(const PlacementOptions& placement) {
  if (!placement.mode.empty()) return to_lower(trim(placement.mode));
  const std::string map = to_lower(trim(placement.device_map));
  return map.empty() || map == "auto" ? "auto" : map == "balanced" ? "shard" : "map";
}

std::string url_of(const std::string& host, int port) {
  return formatted("http://{}:{}", host.find(':') == std::string::npos ? host : formatted("[{}]", host), port);
}

}  // namespace

void run_server(ServerOptions options, const ServerHooks& hooks) {
  if (options.api_key.empty() && !is_loopback(options.host)) {
    throw InputError("--host {}: other machines could then use this one; set --api-key or TANDEM_API_KEY too",
                     quote(options.host));
  }

  Bulletin bulletin;
  Metrics metrics;
  Queue queue(options.queue, bulletin, [&](const Job& job) { metrics.count(job); });
  Board board(bulletin, mode_of(options.engine.placement));
  Supervisor supervisor(options.supervisor, queue, board);
  Desk desk(options.engine, options.defaults, queue, supervisor, board);

  const Guard guard(options.api_key);
  Router router(guard);
  add_static_routes(router);
  add_job_routes(router, desk);
  add_status_routes(router, desk, bulletin);
  add_a1111_routes(router, desk);
  add_openai_routes(router, desk, guard);
  router.get("/metrics", [&](const HttpCall&) {
    return Reply{200, "text/plain; version=0.0.4; charset=utf-8", metrics.text(board.read(), queue.waiting())};
  });

  const HttpServer http(options.host, options.port, router);
  log::info("Jobs and pictures are kept in {}. The studio and the APIs are at:", options.queue.folder.string());
  hooks.on_listening(url_of(options.host, http.port()));
  supervisor.run(hooks.should_stop);
  hooks.on_drained();
}

}  // namespace tandem
