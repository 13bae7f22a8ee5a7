// The one place where the names that other programs give to tensors become diffusers' present ones.
#pragma once

#include <string>
#include <string_view>

namespace tandem {

/// The name, with its component in front, of what that component's file calls `stored`.
std::string canonical_name(std::string_view component, std::string stored);

}  // namespace tandem
