// std::format with its machinery compiled once. Used directly, it adds seconds to every source file.
#pragma once

#include <format>
#include <string>
#include <string_view>

namespace tandem {

std::string format_erased(std::string_view text, std::format_args arguments);

template <class... Args>
std::string formatted(std::format_string<Args...> text, Args&&... args) {
  return format_erased(text.get(), std::make_format_args(args...));
}

}  // namespace tandem
