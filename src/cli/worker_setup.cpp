#include "cli/worker_setup.h"

#include <thread>

#include "base/text.h"
#include "cli/progress_bar.h"
#include "engine/loading/model_list.h"
#include "engine/planning/policy.h"
#include "jobs/process/engine_process.h"
#include "request/values.h"
#include "weights/catalog/model_files.h"

namespace tandem::cli {
namespace {

std::string without_folders(const std::string& name) {
  if (std::error_code absent; !std::filesystem::exists(name, absent)) return name;
  const std::filesystem::path path = normal_path(name);
  return std::filesystem::is_directory(path) ? path.filename() : path.stem();
}

/// Clients may use the paths that the command line names, and no others. They know each by its last part.
/// Returns whether the default model has to work.
bool offer_paths(EngineOptions& options, Request& defaults) {
  Aliases& aliases = options.aliases.emplace();
  const auto offer = [&](ModelKind kind, std::string& name) {
    if (name.empty()) return;
    std::error_code absent;
    const bool is_a_path = name != kMiniature && std::filesystem::exists(name, absent);
    const std::string path = is_a_path ? std::filesystem::absolute(name).string() : name;
    if (!aliases.contains({kind, without_folders(path)})) name = without_folders(path);
    aliases[{kind, name}] = path;
  };
  offer(ModelKind::Checkpoint, defaults.model);
  offer(ModelKind::Checkpoint, defaults.refiner);
  if (defaults.vae != kNoVae) offer(ModelKind::Vae, defaults.vae);
  for (TextEncoderUse& encoder : defaults.text_encoders) offer(ModelKind::TextEncoder, encoder.name);
  offer(ModelKind::InstantId, defaults.instantid);
  options.checkpoint.model = defaults.model;
  if (!defaults.model.empty()) return true;
  if (default_model(options) == kDefaultModel)
    aliases[{ModelKind::Checkpoint, std::string(kDefaultModel)}] = kDefaultModel;
  // A folder's checkpoints may change while the server runs, so none of them has to load at the start.
  return options.catalog().list(ModelKind::Checkpoint).empty();
}

}  // namespace

WorkerOptions set_up_work(const Arguments& arguments, Request& defaults) {
  const WorkArguments& given = arguments.work;
  WorkerOptions options{.name = given.name.empty() ? host_name() : given.name, .engine = arguments.engine};
  const bool needs_default_model = offer_paths(options.engine, defaults);
  if (given.is_engine) {
    ProgressBar bar;
    run_engine_process(bar.showing_downloads(options.engine), given.is_probe);
  }
  parse_policy(options.engine.placement);
  if (!given.queue.empty()) options.valkey = parse_valkey_address(given.queue);
  options.supervisor = {.command = arguments.command_line,
                        .watchdog_seconds = parse_seconds(given.watchdog, "--watchdog"),
                        .idle_unload_seconds = parse_seconds(given.idle_unload, "--idle-unload"),
                        .needs_default_model = needs_default_model};
  options.supervisor.command.emplace_back("--engine");
  return options;
}

double parse_seconds(std::string_view text, std::string_view option) {
  if (text.empty()) return 0;
  const std::map<std::string, double> units = {{"", 1},     {"s", 1},     {"m", 60},    {"min", 60},
                                               {"h", 3600}, {"d", 86400}, {"w", 604800}};
  const size_t end = text.find_last_of("0123456789") + 1;
  const std::optional<double> number = as_number(text.substr(0, end));
  if (trim(text.substr(end)) == "M") {
    throw InputError("{} {}: that could be months or minutes; write days, such as 180d, or minutes, such as 6min",
                     option, quote(text));
  }
  const auto unit = units.find(to_lower(trim(text.substr(end))));
  if (number && *number > 0 && unit != units.end()) return *number * unit->second;
  throw InputError("{} {}: expected a time such as 90s, 10m, 12h or 30d", option, quote(text));
}

void exit_soon() {
  std::thread([] {
    std::this_thread::sleep_for(std::chrono::seconds(10));
    _exit(0);
  }).detach();
}

}  // namespace tandem::cli
