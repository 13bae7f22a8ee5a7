#include <malloc.h>
#include <sys/resource.h>

#include <iostream>

#include "cli/commands.h"
#include "cli/data_dir.h"
#include "cli/interrupt.h"
#include "cli/worker_setup.h"
#include "request/values.h"
#include "server/server.h"

namespace tandem::cli {
namespace {

/// A wrong guess at these units would delete pictures.
void require_unit(const std::string& text, std::string_view option, std::string_view example) {
  if (as_number(text)) throw InputError("{} {}: it needs a unit, as in {}", option, quote(text), example);
}

/// The usual limit of 1,024 is too few for all connections and the files that they are sent.
void allow_more_descriptors() {
  constexpr rlim_t kWanted = 4096;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min(kWanted, limit.rlim_max));
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

void serve(const Arguments& arguments) {
  const ServeArguments& given = arguments.serve;
  require_unit(given.retention, "--retention", "30d");
  if (given.retention.ends_with('m')) {
    throw InputError("--retention {}: that could be months or minutes; write 180d or 6min", quote(given.retention));
  }
  require_unit(given.max_storage, "--max-storage", "10GiB");
  Request defaults = arguments.request;
  const WorkerOptions worker = set_up_work(arguments, defaults);
  const bool has_devices = !arguments.has_no_devices();
  if (!has_devices && !worker.valkey)
    throw InputError("--devices none: nothing would make the images; give a --queue that workers can join too");

  const ServerOptions options{
      .host = given.host,
      .port = given.port,
      .api_key = given.api_key.empty() ? environment("TANDEM_API_KEY").value_or("") : given.api_key,
      .allowed_origins = given.allowed_origins,
      .defaults = defaults,
      .queue = {.folder = std::filesystem::weakly_canonical(std::filesystem::absolute(data_dir(arguments.data_dir))),
                .max_images = given.max_queue,
                .retention_seconds = parse_seconds(given.retention, "--retention"),
                .max_storage_bytes = given.max_storage.empty() ? 0 : parse_bytes(given.max_storage, "--max-storage")},
      .worker = worker,
      .has_devices = has_devices};

  // Each connection has a thread. Left alone, the C library would keep every one's largest upload for ever.
  mallopt(M_MMAP_THRESHOLD, 256 * kKiB);  // NOLINT(concurrency-mt-unsafe): there is one thread yet.
  mallopt(M_ARENA_MAX, 4);                // NOLINT(concurrency-mt-unsafe)
  unsetenv("TANDEM_API_KEY");             // NOLINT(concurrency-mt-unsafe): the engine's process is not to inherit it.
  allow_more_descriptors();
  catch_interrupts();
  run_server(options, {[](const std::string& url) { std::cout << url << '\n' << std::flush; }, interrupted, exit_soon});
}

}  // namespace tandem::cli
