#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <unistd.h>

#include "base/system.h"

namespace tandem::log {
namespace {

spdlog::level::level_enum to_spdlog(Level level) {
  if (level == Level::Debug) return spdlog::level::debug;
  return level == Level::Info ? spdlog::level::info : spdlog::level::warn;
}

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("tandem", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made.set_level(spdlog::level::from_str(environment("TANDEM_LOG").value_or("info")));
    // On a terminal, a message first wipes the progress bar that may be on its line.
    const std::string wipe = isatty(STDERR_FILENO) != 0 ? "\r\x1b[K" : "";
    made.set_pattern(wipe + (made.should_log(spdlog::level::debug) ? "%T.%e %v" : "%v"));
    return made;
  }();
  return instance;
}

}  // namespace

void write(Level level, std::string_view message) {
  logger().log(to_spdlog(level), "{}{}", level == Level::Warning ? "warning: " : "", message);
}

void set_level(Level level) { logger().set_level(to_spdlog(level)); }

}  // namespace tandem::log
