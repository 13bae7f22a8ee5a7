#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <unistd.h>

#include "base/system.h"
#include "base/text.h"

namespace tandem::log {
namespace {

spdlog::level::level_enum to_spdlog(Level level) {
  if (level == Level::Debug) return spdlog::level::debug;
  return level == Level::Info ? spdlog::level::info : spdlog::level::warn;
}

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("tandem", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    // spdlog takes any name that it does not know for "off".
    const std::string name = to_lower(environment("TANDEM_LOG").value_or("info"));
    const auto level = spdlog::level::from_str(name);
    made.set_level(level == spdlog::level::off && name != "off" ? spdlog::level::info : level);
    made.set_pattern(std::string(line_start()) + (made.should_log(spdlog::level::debug) ? "%T.%e %v" : "%v"));
    return made;
  }();
  return instance;
}

}  // namespace

void write(Level level, std::string_view message) {
  logger().log(to_spdlog(level), "{}{}", level == Level::Warning ? "warning: " : "", message);
}

void set_level(Level level) { logger().set_level(to_spdlog(level)); }

bool shows(Level level) { return logger().should_log(to_spdlog(level)); }

std::string_view line_start() { return isatty(STDERR_FILENO) != 0 ? "\r\x1b[K" : ""; }

}  // namespace tandem::log
