// The files that cmake/embedded.cmake compiles in: those of web/, and the API's description.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace tandem {

/// By their names, without folders.
std::map<std::string, std::string_view> embedded_files();

}  // namespace tandem
