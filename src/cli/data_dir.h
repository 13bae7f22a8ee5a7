// Where `serve`, `keys` and `backup` find the server's data.
#pragma once

#include <filesystem>
#include <string>

namespace tandem::cli {

/// The value of --data-dir, or its default.
std::filesystem::path data_dir(const std::string& given);

}  // namespace tandem::cli
