// Messages for people, on stderr. Results never go through here. TANDEM_LOG=debug|info|warn|off sets the level.
#pragma once

#include <string_view>
#include <utility>

#include "base/format.h"

namespace tandem::log {

enum class Level { Debug, Info, Warning };

void write(Level level, std::string_view message);
/// Hides everything below `level`.
void set_level(Level level);
bool shows(Level level);
/// On a terminal, what wipes a progress bar from the line. Elsewhere it is empty.
std::string_view line_start();

template <class... Args>
void debug(std::format_string<Args...> message, Args&&... args) {
  write(Level::Debug, formatted(message, std::forward<Args>(args)...));
}

template <class... Args>
void info(std::format_string<Args...> message, Args&&... args) {
  write(Level::Info, formatted(message, std::forward<Args>(args)...));
}

template <class... Args>
void warn(std::format_string<Args...> message, Args&&... args) {
  write(Level::Warning, formatted(message, std::forward<Args>(args)...));
}

}  // namespace tandem::log
