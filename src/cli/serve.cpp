#include <malloc.h>

#include <iostream>
#include <thread>

#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/progress_bar.h"
#include "engine/policy.h"
#include "jobs/engine_process.h"
#include "request/values.h"
#include "server/server.h"

namespace tandem::cli {
namespace {

/// "90", "90s", "10m", "12h" or "30d". Empty is zero.
double parse_seconds(std::string_view text, std::string_view option) {
  if (text.empty()) return 0;
  const std::map<std::string, double> units = {{"", 1}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}, {"d", 86400}};
  const size_t end = text.find_last_of("0123456789") + 1;
  const std::optional<double> number = as_number(text.substr(0, end));
  const auto unit = units.find(to_lower(trim(text.substr(end))));
  if (number && *number > 0 && unit != units.end()) return *number * unit->second;
  throw InputError("{} {}: expected a time such as 90s, 10m, 12h or 30d", option, quote(text));
}

std::filesystem::path default_data_folder() {
  if (const auto folder = environment("XDG_DATA_HOME")) return std::filesystem::path(*folder) / "tandem";
  if (const auto home = environment("HOME")) return std::filesystem::path(*home) / ".local/share/tandem";
  throw InputError("HOME is not set, so there is no default for --data-dir; give one");
}

/// Everything is on the disk by then, and a client that sends a byte a second must not keep the server for ever.
void exit_soon() {
  std::thread([] {
    std::this_thread::sleep_for(std::chrono::seconds(10));
    _exit(0);
  }).detach();
}

std::string without_folders(const std::string& name) {
  if (std::error_code absent; !std::filesystem::exists(name, absent)) return name;
  std::filesystem::path path = std::filesystem::absolute(name).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  return std::filesystem::is_directory(path) ? path.filename() : path.stem();
}

/// Clients may use the paths that the command line names, and no others. They know each by its last part.
/// Returns whether the default model has to work.
bool offer_paths(EngineOptions& options, Request& defaults) {
  Aliases& aliases = options.aliases.emplace();
  const auto offer = [&](ModelKind kind, std::string& name) {
    if (name.empty()) return;
    const std::string path = name;
    if (!aliases.contains({kind, without_folders(path)})) name = without_folders(path);
    aliases[{kind, name}] = path;
  };
  offer(ModelKind::Checkpoint, defaults.model);
  offer(ModelKind::Checkpoint, defaults.refiner);
  offer(ModelKind::Vae, defaults.vae);
  offer(ModelKind::InstantId, defaults.instantid);
  options.checkpoint.model = defaults.model;
  if (!defaults.model.empty()) return true;
  // The first of a shared folder's checkpoints may be of another family, and the rest are still of use.
  if (!options.catalog().list(ModelKind::Checkpoint).empty()) return false;
  aliases[{ModelKind::Checkpoint, std::string(kDefaultModel)}] = kDefaultModel;
  return true;
}

}  // namespace

void serve(const Arguments& arguments) {
  const ServeArguments& given = arguments.serve;
  EngineOptions engine = arguments.engine;
  Request defaults = arguments.request;
  const bool needs_default_model = offer_paths(engine, defaults);
  if (given.is_engine) {
    ProgressBar bar;
    run_engine_process(bar.showing_downloads(engine), given.is_probe);
  }

  ServerOptions options{
      .host = given.host,
      .port = given.port,
      .api_key = given.api_key.empty() ? environment("TANDEM_API_KEY").value_or("") : given.api_key,
      .engine = engine,
      .defaults = defaults,
      .queue = {.folder = given.data_dir.empty() ? default_data_folder() : std::filesystem::path(given.data_dir),
                .max_images = given.max_queue,
                .retention_seconds = parse_seconds(given.retention, "--retention"),
                .max_storage_bytes = given.max_storage.empty() ? 0 : parse_bytes(given.max_storage, "--max-storage")},
      .supervisor = {.command = arguments.command_line,
                     .watchdog_seconds = parse_seconds(given.watchdog, "--watchdog"),
                     .idle_unload_seconds = parse_seconds(given.idle_unload, "--idle-unload"),
                     .needs_default_model = needs_default_model}};
  options.supervisor.command.emplace_back("--engine");
  parse_policy(options.engine.placement);

  // Each connection has a thread. Left alone, the C library would keep every one's largest upload for ever.
  mallopt(M_MMAP_THRESHOLD, 256 * kKiB);  // NOLINT(concurrency-mt-unsafe): there is one thread yet.
  catch_interrupts();
  run_server(options, {[](const std::string& url) { std::cout << url << '\n' << std::flush; }, interrupted, exit_soon});
}

}  // namespace tandem::cli
