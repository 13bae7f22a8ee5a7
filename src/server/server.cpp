#include "server/server.h"

#include <thread>

#include "base/log.h"
#include "base/text.h"
#include "cluster/cluster.h"
#include "engine/loading/model_resolver.h"
#include "engine/loading/path_redactor.h"
#include "server/metrics.h"
#include "server/routes.h"

namespace tandem {
namespace {

std::string url_of(const std::string& host, int port) {
  return formatted("http://{}:{}", host.find(':') == std::string::npos ? host : formatted("[{}]", host), port);
}

std::unique_ptr<Executor> make_executor(const ServerOptions& options, Queue& queue, StatusStore& status_store) {
  if (!options.worker.valkey) return std::make_unique<Supervisor>(options.worker.supervisor, queue, status_store);
  return std::make_unique<Cluster>(options.worker, options.has_devices, options.queue.folder, queue, status_store);
}

void cancel_jobs_of_removed_keys(Queue& queue, KeyRing& named_keys) {
  const std::shared_ptr<const KeyRing::State> keys = named_keys.now();
  if (keys->removals.empty()) return;
  for (const auto& [owner, images] : queue.images_by_key()) {
    if (keys->removals.contains(owner)) queue.cancel_all(owner, keys->removals.at(owner));
  }
}

void keep_tidying(const std::stop_token& stop, Queue& queue, KeyRing& named_keys) {
  std::mutex mutex;
  std::condition_variable_any never;
  std::unique_lock lock(mutex);
  while (!never.wait_for(lock, stop, std::chrono::seconds(1), [&] { return stop.stop_requested(); })) {
    try {
      queue.check_storage();
      queue.expire();
      cancel_jobs_of_removed_keys(queue, named_keys);
    } catch (const std::exception& error) {
      log::warn("{}", error.what());
    }
  }
}

}  // namespace

void run_server(const ServerOptions& options, const ServerHooks& hooks) {
  const Origins origins(options.allowed_origins);
  KeyRing named_keys{DataLayout(options.queue.folder)};
  const Auth auth(options.api_key, named_keys, origins);
  if (!auth.needs_key() && !is_loopback(options.host)) {
    throw InputError(
        "--host {}: other machines could then use this one; set --api-key or TANDEM_API_KEY too, or run "
        "`tandem keys add`",
        quote(options.host));
  }

  EventLog event_log;
  Metrics metrics;
  std::vector<std::filesystem::path> hidden = roots_around_aliases(options.worker.engine);
  hidden.push_back(options.queue.folder);
  const PathRedactor redact(options.worker.engine, hidden);
  Queue queue(options.queue, event_log,
              {std::bind_front(&Metrics::count_image, &metrics), std::bind_front(&Metrics::count_job, &metrics),
               std::bind_front(&Metrics::count_seconds, &metrics)},
              redact);
  StatusStore status_store(event_log, options.worker.engine.placement);
  const std::unique_ptr<Executor> executor = make_executor(options, queue, status_store);
  JobService service(options.worker.engine, options.defaults, queue, *executor, status_store);
  const std::jthread tidier(keep_tidying, std::ref(queue), std::ref(named_keys));

  Router router(auth, origins, redact);
  add_static_routes(router);
  add_job_routes(router, service);
  add_model_routes(router, service);
  add_zip_routes(router, queue);
  add_sheet_routes(router, queue);
  add_event_routes(router, service, event_log);
  add_status_routes(router, service, named_keys);
  add_a1111_routes(router, service);
  add_openai_routes(router, service, auth);
  const auto show_metrics = [&](const HttpCall&) {
    return Reply{200, "text/plain; version=0.0.4; charset=utf-8", metrics.text(status_store.read(), queue)};
  };
  router.add("GET", "/metrics", show_metrics, Access::Metrics);

  const HttpServer http(options.host, options.port, router);
  log::info("Jobs and pictures are kept in {}. The studio and the APIs are at:", options.queue.folder.string());
  hooks.on_listening(url_of(options.host, http.port()));
  executor->run(hooks.should_stop);
  hooks.on_drained();
}

}  // namespace tandem
